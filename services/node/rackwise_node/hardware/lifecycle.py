"""Takes a shard's devices through the steps of every backend and plugin: query, allocate, prepare, reset, release.

A whole device is written down before a job gets it, and struck off only after its reset. One that a failure or a forced
release left there is reset before its next job.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from rackwise.runtime.timing.clock import Clock
from rackwise.v1.allocation_pb2 import DeviceGrant
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise_node.backends.driver_calls import DriverCalls
from rackwise_node.backends.handover import Handover, Needs, Share, together
from rackwise_node.backends.interface import (
    Backend,
    BackendError,
    HostNotReadyError,
    UnreachableError,
    UnsupportedError,
)
from rackwise_node.backends.mig_positions import Slot, instance_at, profile_at
from rackwise_node.hardware.residue import WHOLE_CARD, Residue
from rackwise_node.hardware.steps.mig import device_uuid
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.settings import NodeSettings
from rackwise_node.state.write_ahead_file import WriteAheadFile

log = logging.getLogger(__name__)

T = TypeVar("T")

# A shard is freed only once the scheduler has had time to hear of its device's quarantine.
QUARANTINE_NEWS_SECONDS = 2.0
_SCRUB_MARK = "scrub"  # No allocation's, or that allocation's reset would kill the scrub.


def used_devices_file(path: Path) -> WriteAheadFile[str]:
    """By device, the allocation after which it has not been reset."""
    return WriteAheadFile(path, TypeAdapter(dict[str, str]), "give out devices that may hold an earlier job's data")


class Lifecycle:
    """Hands devices to a job through their backend, and resets or scrubs them afterwards."""

    def __init__(self, settings: NodeSettings, used: WriteAheadFile[str], monitor: Monitor, clock: Clock) -> None:
        self.residue = Residue()
        self._settings, self._used, self._monitor, self._clock = settings, used, monitor, clock
        self._driver = DriverCalls(2 * settings.reset_timeout_seconds)  # A plugin's own deadline comes first.
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._reset_after: dict[str, str] = {}  # By device, so that a shard's retries do not reset it again.
        self._failures: dict[str, tuple[str, float]] = {}  # By device, why and when.
        self._stuck_since: dict[str, tuple[str, float]] = {}  # By device, whose process and when.

    async def make_up_missed_resets(self, assigned: AssignedShard) -> None:
        for grant in assigned.shard.devices:
            async with self._locks[grant.uuid]:
                earlier = self._used.records.get(grant.uuid, assigned.allocation_id)
                if earlier == assigned.allocation_id:
                    continue
                card = self._card(grant)
                if card.processes:  # Only a share gets this far beside them, and a scrub would starve them.
                    self._note(card, None)
                else:
                    await self._reset(card, earlier)

    async def hand_over(self, assigned: AssignedShard, *, for_container: bool) -> Needs:
        runtimes = {request.name: request.runtime for request in assigned.job.requests}
        shares: dict[Backend, list[Share]] = {}
        for grant in assigned.shard.devices:
            card = self._card(grant)
            instance = instance_at(card.facts.mig, grant.mig_profile, grant.mig_start)
            share = Share(card.facts, runtimes.get(grant.request, ""), instance.gpu_instance_id if instance else None)
            shares.setdefault(card.backend, []).append(share)
            if grant.mode == SHARING_MODE_EXCLUSIVE:
                self._note(card, assigned.allocation_id)
        needs = []
        for backend, own in shares.items():
            handover = Handover(assigned.allocation_id, tuple(own), for_container, self._settings.driver_root)
            needs.append(await self._call(backend, assigned.allocation_id, partial(_hand_over, backend, handover)))
        return together(needs)

    async def reset(self, card: Card, allocation_id: str, *, may_have_run: bool) -> None:
        """For a device that was held whole. One that is quarantined is let go, and reset before its next job."""
        uuid = card.facts.uuid
        async with self._locks[uuid]:
            if self._reset_after.get(uuid) == allocation_id or not (may_have_run or uuid in self._used.records):
                return
            if not card.health.status.fault_id:
                await self._reset(card, self._used.records.get(uuid, allocation_id))
                self._reset_after[uuid] = allocation_id
                return
            self._note(card, self._used.records.get(uuid, allocation_id))
            cause, failed_at = self._failures.get(uuid, ("", 0.0))
            if cause and self._clock.monotonic() - failed_at < QUARANTINE_NEWS_SECONDS:
                raise BackendError(cause)

    async def scrub(self, card: Card, slot: Slot | None, *, for_tenant: str | None = None) -> None:
        """Scrubs an idle MIG instance, or for None an idle card. For a tenant, only if others' data may be there."""
        uuid, positions = card.facts.uuid, WHOLE_CARD
        if slot and card.facts.mig:
            positions = range(slot[1], slot[1] + profile_at(card.facts.mig, *slot).placement_size)
        async with self._locks[uuid]:
            if not self.residue.has_others(uuid, positions, for_tenant):
                return
            await self._monitor.loans.recall([uuid])
            await self._monitor.read(card)
            target = device_uuid(card, slot) if slot else uuid * _can_be_scrubbed(card)
            if not target or card.health.status.fault_id or not card.is_idle(slot):
                return
            try:
                await self._call(card.backend, uuid, partial(card.backend.reset, _SCRUB_MARK, target))
            except UnsupportedError as error:
                log.debug("a device was not scrubbed", extra={"device": target, "cause": str(error)})
            except HostNotReadyError:
                raise
            except BackendError as failure:
                self.quarantine(card, str(failure))
                raise
            finally:
                if card.processes:  # A reading has caught the scrub itself.
                    await self._monitor.read(card)
            self.residue.clear(uuid, positions)
            self._monitor.note_scrub(card, slot)

    def note_stuck(self, card: Card, allocation_id: str, cause: str) -> None:
        """A large process takes a while to die, so one that outlives SIGKILL counts as a fault only in time."""
        uuid, now = card.facts.uuid, self._clock.monotonic()
        if self._stuck_since.get(uuid, ("", now))[0] != allocation_id:
            self._stuck_since[uuid] = allocation_id, now
        if now - self._stuck_since[uuid][1] >= self._settings.reset_timeout_seconds:
            self.quarantine(card, cause)

    def quarantine(self, card: Card, cause: str) -> None:
        if not card.health.status.fault_id:
            self._failures[card.facts.uuid] = cause, self._clock.monotonic()
            self._monitor.quarantine(card, f"its reset failed: {cause}")

    async def _reset(self, card: Card, allocation_id: str) -> None:
        backend, uuid = card.backend, card.facts.uuid
        self._note(card, allocation_id)
        try:
            if not backend.resets_by_scrubbing or (self._settings.scrub_memory and _can_be_scrubbed(card)):
                try:
                    await self._call(backend, uuid, partial(backend.reset, allocation_id, uuid))
                except UnsupportedError as error:
                    log.debug("a device was not reset", extra={"device": uuid, "cause": str(error)})
                self.residue.clear(uuid, WHOLE_CARD)
                self._monitor.note_scrub(card, None)
            await self._call(backend, uuid, partial(backend.release, allocation_id, uuid))
        except UnreachableError:
            raise
        except BackendError as failure:
            self.quarantine(card, str(failure))
            raise
        self._note(card, None)

    async def _call(self, backend: Backend, key: str, call: Callable[[], T]) -> T:
        try:
            return await self._driver.run(backend, backend.vendor, key, call)
        except HostNotReadyError as error:
            self._monitor.note_host(backend, str(error))
            raise

    def _note(self, card: Card, allocation_id: str | None) -> None:
        self._used.write(card.facts.uuid, allocation_id, durably=card.backend.may_block)

    def _card(self, grant: DeviceGrant) -> Card:
        if grant.uuid not in self._monitor.cards:
            raise BackendError(f"{grant.uuid} is missing")
        return self._monitor.cards[grant.uuid]


def _can_be_scrubbed(card: Card) -> bool:
    """A card that reports no memory of its own uses the host's, all of which a scrub would take."""
    return bool(card.facts.memory_mib) and not (card.facts.mig and card.facts.mig.enabled)


def _hand_over(backend: Backend, handover: Handover) -> Needs:
    for share in handover.shares:
        if share.runtime and not backend.supports(share.device, share.runtime):
            offered = ", ".join(share.device.runtimes) or "no runtime"
            raise BackendError(f"{share.device.uuid} cannot run {share.runtime}: it offers {offered}")
    backend.allocate(handover)
    return backend.prepare(handover)
