"""One node's agent on the real NVIDIA backend and the NVML double, with stand-in tools and a scripted scheduler."""

import asyncio

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING
from rackwise.v1.assignment_pb2 import AssignedShard
from tests.node.backends.mps_stand_in import install_mps
from tests.node.backends.nvidia_process import NvidiaProcess
from tests.node.backends.nvml_double import NvmlDouble
from tests.node.backends.stand_in_tools import StandInTools
from tests.node.fake_node import FakeNode, unprepared


class SharedCards:
    def __init__(self, folder, gpus, *, allows_mig_switch=True, settings=None, **options):
        self.double, self.tools = NvmlDouble(folder, gpus), StandInTools(folder / "bin")
        self.uuids, self._folder, self._allows_mig_switch = self.double.uuids, folder, allows_mig_switch
        install_mps(self.tools.folder)
        self.tools.answer("nvidia-smi", "compute-policy *")
        environment = {**self.double.environment, "PATH": str(self.tools.folder)}
        self.backend = NvidiaProcess(environment, proc_driver=folder / "proc", **{"privileged": True, **options})
        self.backend.vendor, self.backend.may_block, self.backend.sets_power_limits = "nvidia", True, True
        self.node, self._settings = None, settings

    async def start(self):
        """Starts the node service, or restarts it with the same assignment."""
        earlier = self.node
        self.node = FakeNode(
            self._folder,
            backend=self.backend,
            timeout_seconds=30,
            settings=self._settings,
            allows_mig_switch=self._allows_mig_switch,
        )
        await self.node.start()
        self.node.follow_claims()
        if earlier:
            self.node.agent.holdings.apply(earlier.agent.holdings.assignment)
        else:
            self.node.assign()
        return self

    def book(self, allocation_id, *slots, **share):
        assigned = unprepared(allocation_id, *(self.uuids[slot] for slot in slots or [0]), **share)
        self.node.scheduler.claimable[allocation_id] = assigned
        self.node.assign(*self._shards(but_for=allocation_id), assigned)

    async def prepare(self, allocation_id, *slots, **share):
        self.book(allocation_id, *slots, **share)
        return await self.node.prepare(allocation_id)

    async def release(self, allocation_id):
        """Why the reset failed; empty if the shard is now free."""
        ending = AssignedShard()
        ending.CopyFrom(next(each for each in self._shards() if each.allocation_id == allocation_id))
        ending.allocation_state = ALLOCATION_STATE_RELEASING
        self.node.assign(*self._shards(but_for=allocation_id), ending)
        running = asyncio.create_task(self.node.agent.reconciler.run())
        _, errors = await self.node.scheduler.reports.get()
        running.cancel()
        if not errors[allocation_id]:
            self.force_release(allocation_id)
        return errors[allocation_id]

    async def release_as_it_dies(self, allocation_id, process, **afterwards):
        """The card shows `afterwards` once that process has been killed."""
        releasing = asyncio.create_task(self.release(allocation_id))
        await asyncio.to_thread(process.wait, 30)
        self.double.update(0, **afterwards)
        return await releasing

    def force_release(self, allocation_id):
        self.node.assign(*self._shards(but_for=allocation_id))

    async def correct(self):
        return await self.node.agent.modes.correct()

    async def reported(self, slot=0):
        await self.node.monitor.read(self.node.monitor.cards[self.uuids[slot]])
        return self.node.agent.report().devices[slot]

    def instances(self):
        """As the driver has them."""
        return {(each.profile, each.start): each for each in self.backend.read_mig(self.uuids[0]).instances}

    def _shards(self, but_for=""):
        return [each for each in self.node.agent.holdings.assignment.shards if each.allocation_id != but_for]
