"""Checks a shard's cards afresh, and claims it in the scheduler."""

import asyncio
from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError, UnavailableError
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_MIG
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.backends.mig_positions import in_the_way
from rackwise_node.hardware.card_modes import CardModes
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.foreign_use import UNLISTED
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.runner.hooks.hook import Hook
from rackwise_node.runner.shard import Prepared, Shard

_ASSIGNMENT_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class ClaimHook(Hook):
    """From the claim on, the shard stays booked until the node reports that every later hook is undone."""

    name = "claim"

    machine: Machine
    scheduler: SchedulerLink
    holdings: Holdings
    monitor: Monitor
    modes: CardModes

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        # Checked before the claim, after which a foreign process would hold up the release too.
        allocation = prepared.allocation
        if allocation.state == pb.ALLOCATION_STATE_ACTIVE and not allocation.adopted:  # The claim refuses the others.
            for booked in allocation.shards:
                if booked.node == self.machine.name:
                    prepared.was_claimed = booked.state == pb.SHARD_STATE_CLAIMED
                    await self._check(shard.id, booked)
        prepared.assigned = await self.scheduler.claim(self.machine.name, shard.id)
        if self.follows_assignment(prepared):
            await self._wait_for_assignment(shard.id, prepared)

    def follows_assignment(self, prepared: Prepared) -> bool:
        """Only whole simulated cards, prepared by hand, leave nothing on this host."""
        booked = prepared.assigned.shard
        sets_cards = any(grant.power_cap_watts or self._card(grant).backend.may_block for grant in booked.devices)
        return sets_cards or prepared.workload.kind is not None or self.modes.has_work_for(booked)

    async def _wait_for_assignment(self, allocation_id: str, prepared: Prepared) -> None:
        """The next hooks set hardware by the assignment alone, and end the job if that fails.

        An assignment that predates the claim would undo their work. A shard that is in doubt would be in their way,
        though it has most likely ended and left its card to this one.
        """

        def obstacle() -> str:
            if not holdings.is_claimed(allocation_id):
                return "the claim has not reached this node's assignment"
            doubted = next((grant.uuid for grant in grants if holdings.is_in_doubt(grant.uuid)), "")
            return doubted and f"the scheduler has not yet said whether an earlier job on {doubted} has ended"

        holdings, grants = self.holdings, prepared.assigned.shard.devices
        await holdings.pulse.until(lambda: not obstacle(), _ASSIGNMENT_SECONDS)
        if why := obstacle():
            raise UnavailableError(why)
        for grant in grants:  # The earlier job may have turned out to be running.
            self._refuse_beside_forgotten(allocation_id, grant, claimed=prepared.was_claimed)

    def _refuse_beside_forgotten(self, allocation_id: str, grant: pb.DeviceGrant, *, claimed: bool) -> None:
        for other in self.holdings.forgotten_on(grant.uuid, but_for=allocation_id):
            if grant.mode == SHARING_MODE_EXCLUSIVE or (other.whole and not claimed):
                user = f"{other.allocation_id}, a job of which the scheduler has no record"
                raise FailedPreconditionError(f"{grant.uuid} is in use by {user}", reason="FOREIGN_USE")

    async def _check(self, allocation_id: str, shard: pb.Shard) -> None:
        await self.monitor.loans.recall(grant.uuid for grant in shard.devices)
        cards = [self._card(grant) for grant in shard.devices]
        await asyncio.gather(*(self.monitor.read(card) for card in cards if card.takes_readings))
        for grant, card in zip(shard.devices, cards, strict=True):
            status = card.health.status
            if grant.uuid in self.monitor.away and shard.state != pb.SHARD_STATE_CLAIMED:
                raise FailedPreconditionError(f"{grant.uuid} is still bound to vfio-pci", reason="FOREIGN_USE")
            if status.fault_id:
                raise FailedPreconditionError(f"{grant.uuid} is quarantined: {status.reason}", reason="DEVICE_FAILED")
            if shard.state != pb.SHARD_STATE_CLAIMED and (fault := self.monitor.host_fault_of(card)):
                raise FailedPreconditionError(f"{grant.uuid} cannot work: {fault}", reason="DEVICE_FAILED")
            self._refuse_beside_forgotten(allocation_id, grant, claimed=shard.state == pb.SHARD_STATE_CLAIMED)
            needs_a_limit = grant.power_cap_watts or grant.power_basis == pb.POWER_BASIS_SHARED
            if needs_a_limit and not self.machine.allows_capping:
                raise FailedPreconditionError(f"{grant.uuid} needs a cap, and allow_power_capping is off")
            if grant.mode == SHARING_MODE_MIG and (user := _foreign_process_in_the_way(card, grant, allocation_id)):
                raise FailedPreconditionError(f"{grant.uuid} is in use by {user}", reason="FOREIGN_USE")
            if grant.mode != SHARING_MODE_EXCLUSIVE:
                continue
            if card.takes_readings and card.sample is None:
                raise FailedPreconditionError(f"{grant.uuid} may be in use: {status.reason}", reason="DEVICE_FAILED")
            if user := _foreign_process(card, allocation_id, claimed=shard.state == pb.SHARD_STATE_CLAIMED):
                raise FailedPreconditionError(f"{grant.uuid} is in use by {user}", reason="FOREIGN_USE")

    def _card(self, grant: pb.DeviceGrant) -> Card:
        if grant.uuid not in self.monitor.cards:
            raise FailedPreconditionError(f"{grant.uuid} is missing from node {self.machine.name}")
        return self.monitor.cards[grant.uuid]


def _foreign_process_in_the_way(card: Card, grant: pb.DeviceGrant, allocation_id: str) -> str:
    """In the instance, in one that must make room for it, or anywhere on a card whose mode must be switched."""
    mig = card.facts.mig
    if mig is None or not mig.enabled:
        return _foreign_process(card, allocation_id, claimed=False)
    profiles = [profile for profile in mig.profiles if profile.name == grant.mig_profile]
    needed = {each.gpu_instance_id for profile in profiles for each in in_the_way(mig, profile, grant.mig_start)}
    for process in card.processes:
        if needed.intersection(process.gpu_instance_ids) and card.sightings[process.pid].identity.mark != allocation_id:
            return f"process {process.pid}, in a MIG instance where this allocation's goes"
    return ""


def _foreign_process(card: Card, allocation_id: str, *, claimed: bool) -> str:
    """What an unprepared holder was taken to own counts too, since nothing shows that it does."""
    for process in card.processes:
        seen = card.sightings[process.pid]
        if process.pid != UNLISTED and seen.identity.mark != allocation_id:
            return f"process {process.pid}, which was not started with this allocation's variables"
        if process.pid == UNLISTED and not (claimed and allocation_id in (seen.owners or ())):
            return f"something that the driver does not list, with {process.memory_mib} MiB"
    return ""
