"""Makes a shard ready for its job: checks its cards, claims it, sets its caps, and sets its cards' modes."""

import asyncio
from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError, RackwiseError, UnavailableError
from rackwise.facts.names import clipped
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, SHARD_STATE_CLAIMED, DeviceGrant, Shard
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_MIG
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.mig_positions import in_the_way
from rackwise_node.card_modes import CardModes
from rackwise_node.holdings import Holdings
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.foreign_use import UNLISTED
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.power_limits import PowerLimits
from rackwise_node.uplink.scheduler import SchedulerLink
from rackwise_node.workloads.environment import Access, environment_of

_ASSIGNMENT_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Preparation:
    machine: Machine
    scheduler: SchedulerLink
    holdings: Holdings
    monitor: Monitor
    limits: PowerLimits
    modes: CardModes

    async def prepare(self, allocation_id: str) -> tuple[AssignedShard, dict[str, str]]:
        # Checked before the claim, after which a stranger would hold up the release too.
        allocation = await self.scheduler.allocation(allocation_id)
        claimed_before = True
        if allocation.state == ALLOCATION_STATE_ACTIVE and not allocation.adopted:  # The claim refuses the others.
            for shard in allocation.shards:
                if shard.node == self.machine.name:
                    claimed_before = shard.state == SHARD_STATE_CLAIMED
                    await self._check(allocation_id, shard)
        assigned = await self.scheduler.claim(self.machine.name, allocation_id)
        if any(grant.power_cap_watts for grant in assigned.shard.devices):
            await self._cap(assigned)
        access = await self._set_up(assigned, claimed_before) if self.modes.has_work_for(assigned.shard) else None
        for grant in assigned.shard.devices:
            self._card(grant)
        self.holdings.has_run[allocation_id] = True
        return assigned, environment_of(
            assigned, {uuid: card.facts.vendor for uuid, card in self.monitor.cards.items()}, access
        )

    async def _check(self, allocation_id: str, shard: Shard) -> None:
        cards = [self._card(grant) for grant in shard.devices]
        await asyncio.gather(*(self.monitor.read(card) for card in cards if card.takes_readings))
        for grant, card in zip(shard.devices, cards, strict=True):
            status = card.health.status
            if status.fault_id:
                raise FailedPreconditionError(f"{grant.uuid} is quarantined: {status.reason}", reason="DEVICE_FAILED")
            if grant.power_cap_watts and not self.machine.allows_capping:
                raise FailedPreconditionError(f"{grant.uuid} needs a cap, and allow_power_capping is off")
            if grant.mode == SHARING_MODE_MIG and (stranger := _stranger_in_the_way(card, grant, allocation_id)):
                raise FailedPreconditionError(f"{grant.uuid} is in use by {stranger}", reason="FOREIGN_USE")
            if grant.mode != SHARING_MODE_EXCLUSIVE:
                continue
            if card.takes_readings and card.sample is None:
                raise FailedPreconditionError(f"{grant.uuid} may be in use: {status.reason}", reason="DEVICE_FAILED")
            if stranger := _stranger(card, allocation_id, claimed=shard.state == SHARD_STATE_CLAIMED):
                raise FailedPreconditionError(f"{grant.uuid} is in use by {stranger}", reason="FOREIGN_USE")

    async def _set_up(self, assigned: AssignedShard, claimed_before: bool) -> Access:
        allocation_id, holdings = assigned.allocation_id, self.holdings
        await self._hear_of_claim(assigned)
        try:
            access = await self.modes.set_up(assigned.shard)
        except BackendError as failure:
            if holdings.is_running(allocation_id):
                if not claimed_before:
                    holdings.has_run.setdefault(allocation_id, False)
                if holdings.has_run.get(allocation_id, True):
                    message = f"{clipped(str(failure))}. The allocation is kept, since its job may be running"
                    raise FailedPreconditionError(message, reason="DEVICE_FAILED") from None
                raise await self._fail(allocation_id, clipped(str(failure))) from None
            access = Access()
        if not holdings.is_running(allocation_id):
            raise FailedPreconditionError(f"allocation {allocation_id} ended while it was being prepared")
        return access

    async def _fail(self, allocation_id: str, cause: str) -> RackwiseError:
        try:
            await self.scheduler.fail(self.machine.name, allocation_id, cause)
        except RackwiseError as error:
            outcome = f"Release the allocation, since the scheduler was not told: {error.message}"
        else:
            outcome = "The allocation has ended"
        return FailedPreconditionError(f"{cause}. {outcome}", reason="DEVICE_FAILED")

    async def _hear_of_claim(self, assigned: AssignedShard) -> None:
        # Hardware follows the assignment alone, or one that predates this claim would undo the change.
        holdings = self.holdings
        if not await holdings.pulse.until(lambda: holdings.is_claimed(assigned.allocation_id), _ASSIGNMENT_SECONDS):
            raise UnavailableError("the claim has not reached this node's assignment")

    async def _cap(self, assigned: AssignedShard) -> None:
        await self._hear_of_claim(assigned)
        await self.limits.correct()
        if why := self.limits.why_uncapped(assigned.shard):
            raise FailedPreconditionError(why, reason="DEVICE_FAILED")

    def _card(self, grant: DeviceGrant) -> Card:
        if grant.uuid not in self.monitor.cards:
            raise FailedPreconditionError(f"{grant.uuid} is missing from node {self.machine.name}")
        return self.monitor.cards[grant.uuid]


def _stranger_in_the_way(card: Card, grant: DeviceGrant, allocation_id: str) -> str:
    """In the instance, in one that must make room for it, or anywhere on a card whose mode must be switched."""
    mig = card.facts.mig
    if mig is None or not mig.enabled:
        return _stranger(card, allocation_id, claimed=False)
    profiles = [profile for profile in mig.profiles if profile.name == grant.mig_profile]
    needed = {each.gpu_instance_id for profile in profiles for each in in_the_way(mig, profile, grant.mig_start)}
    for process in card.processes:
        if needed.intersection(process.gpu_instance_ids) and card.sightings[process.pid].identity.mark != allocation_id:
            return f"process {process.pid}, in a MIG instance where this allocation's goes"
    return ""


def _stranger(card: Card, allocation_id: str, *, claimed: bool) -> str:
    """What an unprepared holder was taken to own counts too, since nothing shows that it does."""
    for process in card.processes:
        seen = card.sightings[process.pid]
        if process.pid != UNLISTED and seen.identity.mark != allocation_id:
            return f"process {process.pid}, which was not started with this allocation's variables"
        if process.pid == UNLISTED and not (claimed and allocation_id in (seen.owners or ())):
            return f"something that the driver does not list, with {process.memory_mib} MiB"
    return ""
