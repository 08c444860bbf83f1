"""One node's agent in the test's own process, on a scripted backend and a scripted scheduler."""

import asyncio
import threading
from contextlib import asynccontextmanager

from rackwise.v1.allocation_pb2 import (
    ALLOCATION_STATE_ACTIVE,
    SHARD_STATE_BOOKED,
    SHARD_STATE_CLAIMED,
    Allocation,
    DeviceGrant,
    Shard,
)
from rackwise.v1.assignment_pb2 import AssignedShard, Assignment
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise_node.agent.agent import Agent
from rackwise_node.agent.records import Records
from rackwise_node.backends.facts import DeviceFacts, Sample
from rackwise_node.backends.interface import Backend, Outcome, Probe
from rackwise_node.drivers.local import LocalDriver
from rackwise_node.machine import Machine
from rackwise_node.runner.shard import Workload
from rackwise_node.settings import NodeSettings
from tests.clock import ManualClock

GOOD = Sample(temperature_celsius=40, power_watts=70, uncorrected_ecc_errors=0, processes=())


def found(*uuids):
    cards = tuple(DeviceFacts(uuid, "nvidia", "H100", memory_mib=80_000, power_limit_watts=700) for uuid in uuids)
    return Probe("nvidia", Outcome.FOUND, cards)


def shard(allocation_id, *uuids, state=ALLOCATION_STATE_ACTIVE, mode=SHARING_MODE_EXCLUSIVE, **share):
    grants = [DeviceGrant(uuid=uuid, mode=mode, **share) for uuid in uuids]
    held = Shard(node="n1", devices=grants, state=SHARD_STATE_CLAIMED)
    return AssignedShard(allocation_id=allocation_id, allocation_state=state, shard=held)


def unprepared(allocation_id, *uuids, **share):
    assigned = shard(allocation_id, *uuids, **share)
    assigned.shard.state = SHARD_STATE_BOOKED
    return assigned


class FakeBackend(Backend):
    """An answer that is an exception is raised."""

    vendor = "nvidia"
    may_block = False

    def __init__(self):
        self.probed = found("GPU-a", "GPU-b")
        self.samples = {}
        self.handles = set()
        self.calls = 0
        self._hang = None

    def probe(self):
        return self._answer(self.probed)

    def sample(self, uuid):
        return self._answer(self.samples.get(uuid, GOOD))

    def processes(self, uuid):
        return self.sample(uuid).processes

    def start_mps(self, uuids, folder):
        return self._answer(folder / "pipe")

    def stop_mps(self, folder):
        self._answer(None)

    def allocate_memory(self, uuid, size_mib):
        handle = self._answer(f"handle-{self.calls}")
        self.handles.add(handle)
        return handle

    def free_memory(self, handle):
        self.handles.remove(self._answer(handle))

    @asynccontextmanager
    async def hanging(self):
        """Calls made inside the block return only when it ends."""
        earlier = set(threading.enumerate())
        self._hang, self.may_block = threading.Event(), True
        try:
            yield
        finally:
            self._hang.set()
            self.may_block = False
            for thread in set(threading.enumerate()) - earlier:
                if thread.name == "driver-call":
                    await asyncio.to_thread(thread.join)

    def _answer(self, answer):
        self.calls += 1
        if self._hang:
            self._hang.wait()
        if isinstance(answer, Exception):
            raise answer
        return answer


class FakeScheduler:
    def __init__(self):
        self.claimable = {}
        self.claims, self.capped, self.released = [], [], []
        self.failures = {}
        self.on_claim = None
        self.reports = asyncio.Queue()

    async def allocation(self, allocation_id, node=""):
        if isinstance(answer := self.claimable[allocation_id], Exception):
            return Allocation()
        return Allocation(state=answer.allocation_state, shards=[answer.shard])

    async def claim(self, _node, allocation_id):
        self.claims.append(allocation_id)
        if isinstance(answer := self.claimable[allocation_id], Exception):
            raise answer
        if self.on_claim:
            self.on_claim(answer)
        return answer

    async def fail(self, _node, allocation_id, cause):
        self.failures[allocation_id] = cause

    async def release(self, _node, allocation_id, _why):
        self.released.append(allocation_id)

    async def report(self, assignment, resets, capped):
        self.capped += capped
        self.reports.put_nowait((assignment.generation, {reset.allocation_id: reset.error for reset in resets}))


class FakeNode:
    def __init__(self, state, *, accepted=True, backend=None, timeout_seconds=0.01, settings=None, **machine_fields):
        self.backend, self.scheduler, self.clock = backend or FakeBackend(), FakeScheduler(), ManualClock()
        self.changes = []
        machine = Machine("n1", [self.backend], 8000, 64_000, {}, **machine_fields)
        settings = NodeSettings(state=state, driver_timeout_seconds=timeout_seconds, **settings or {})
        self.drivers = [LocalDriver()]
        records = Records(state, state / "mps")
        self.agent = Agent(
            machine, settings, records, self.scheduler, self.clock, self.changes.append, drivers=self.drivers
        )
        if accepted:
            self.agent.acceptance.accepted()
        self.monitor = self.agent.monitor

    async def start(self):
        await self.monitor.start()
        self.changes.clear()
        return self

    async def read(self, answer, uuid="GPU-a", times=1):
        """The device as it is reported after the backend has given this answer."""
        self.backend.samples[uuid] = answer
        for _ in range(times):
            await self.monitor.read(self.monitor.cards[uuid])
        return self.device(uuid)

    async def prepare(self, allocation_id, kind=None):
        """Returns its variables."""
        return (await self.agent.runners.prepare(allocation_id, Workload(kind))).needs.environment

    def device(self, uuid="GPU-a"):
        return self.monitor.cards[uuid].message()

    def assign(self, *shards, generation=1, layouts=()):
        self.agent.holdings.apply(Assignment(node="n1", generation=generation, shards=shards, mig_layouts=layouts))

    def follow_claims(self):
        """From now on a claim reaches the assignment, as the real scheduler's does."""

        def show(assigned):
            assigned.shard.state = SHARD_STATE_CLAIMED
            now = self.agent.holdings.assignment
            others = [each for each in now.shards if each.allocation_id != assigned.allocation_id]
            self.assign(*others, assigned, layouts=now.mig_layouts)

        self.scheduler.on_claim = show
