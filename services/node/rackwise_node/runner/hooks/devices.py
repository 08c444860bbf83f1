"""Hands a shard's devices over clean, and makes them clean again."""

from dataclasses import dataclass
from functools import partial

from rackwise.launchers import ALLOCATION_VARIABLE
from rackwise.v1.allocation_pb2 import DeviceGrant
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.handover import Mount, Needs
from rackwise_node.backends.interface import BackendError
from rackwise_node.hardware.lifecycle import Lifecycle
from rackwise_node.hardware.scrubs import Scrubs
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.runner.environment import environment_of
from rackwise_node.runner.hooks.hook import Hook, reset_each_card
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.killing import Killer
from rackwise_node.runner.shard import Prepared, Shard


@dataclass(frozen=True, slots=True)
class MissedResetsHook(Hook):
    """Resets the devices that a failure or a forced release left with an earlier job's data."""

    name = "missed-resets"

    lifecycle: Lifecycle

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        await self.lifecycle.make_up_missed_resets(prepared.assigned)


@dataclass(frozen=True, slots=True)
class DevicesHook(Hook):
    """Scrubs a shard's devices and asks their backends what a workload needs. Its undoing is their reset."""

    name = "devices"
    is_hardware = True

    holdings: Holdings
    monitor: Monitor
    lifecycle: Lifecycle
    scrubs: Scrubs
    killer: Killer

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        assigned, mps = prepared.assigned, prepared.access.mps
        await self.scrubs.before_job(assigned)
        for_container = prepared.workload.kind in (Kind.CONTAINER, Kind.CDI)
        needs = await self.lifecycle.hand_over(assigned, for_container=for_container)
        # A plugin's device is no GPU of its vendor's that a GPU runtime's variables could name.
        vendors = {uuid: "" if card.facts.kind else card.facts.vendor for uuid, card in self.monitor.cards.items()}
        environment = {**environment_of(assigned, vendors, prepared.access), **needs.environment}
        to_server = {str(mps.pipe): mps.pipe, "/dev/shm": mps.shared_memory} if mps else {}
        mounts = (*needs.mounts, *(Mount(place, str(path), writable=True) for place, path in to_server.items()))
        prepared.needs = Needs(environment | {ALLOCATION_VARIABLE: shard.record.mark}, needs.device_nodes, mounts)

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        await reset_each_card(shard, assigned.shard.devices, self.monitor, partial(self._reset, shard, assigned))

    async def _reset(self, shard: Shard, assigned: AssignedShard, grant: DeviceGrant, card: Card) -> None:
        is_whole = grant.mode == SHARING_MODE_EXCLUSIVE
        for other in self.holdings.forgotten_on(grant.uuid, but_for=shard.id):
            if (other.whole or is_whole) and self.holdings.is_running(other.allocation_id):
                raise BackendError(f"{other.allocation_id}, a job of which the scheduler has no record, has it")
        # One whose set-up failed has no processes, so a card that cannot even list them does not keep it booked.
        if shard.may_have_run:
            await self.killer.clear_card(shard, assigned, grant, card)
        if is_whole:
            await self.lifecycle.reset(card, shard.id, may_have_run=shard.may_have_run)
        elif shard.may_have_run:
            await self.scrubs.after_share(assigned, grant, card)
        if card.processes:  # Or the last reading's processes would pass for foreign once the shard is free.
            await self.monitor.read(card)
