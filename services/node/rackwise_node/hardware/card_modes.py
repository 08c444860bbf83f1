"""Keeps one node's MIG instances, MPS daemons and time slices as its assignment asks.

Each change takes the lock of what it changes and only then reads the assignment, so a late one undoes nothing.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

from rackwise.v1.allocation_pb2 import Shard
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_MIG, SHARING_MODE_MPS
from rackwise_node.assignment.acceptance import Acceptance
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.interface import BackendError, StillServingError
from rackwise_node.backends.mig_positions import Slot
from rackwise_node.hardware import wanted_modes as wanted
from rackwise_node.hardware.steps.mig import MigInstances, device_uuid
from rackwise_node.hardware.steps.mps import Daemon, MpsAccess, MpsDaemons
from rackwise_node.hardware.steps.time_slice import DEFAULT, TimeSlices
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0

_Corrections = dict[str, Callable[[], Awaitable[object]]]  # By what they correct, in words.


@dataclass(frozen=True, slots=True)
class Access:
    """How a shard's processes reach the MIG instances and the MPS daemon that were set up for it."""

    mig_devices: Mapping[tuple[str, Slot], str] = field(default_factory=dict)  # UUIDs, by card and slot.
    mps: MpsAccess | None = None


class CardModes:
    """Keeps a node's MIG instances, MPS daemons and time slices as its assignment asks."""

    def __init__(
        self,
        machine: Machine,
        acceptance: Acceptance,
        holdings: Holdings,
        daemons: MpsDaemons,
        slices: TimeSlices,
        monitor: Monitor,
    ) -> None:
        self._machine, self._acceptance, self._holdings = machine, acceptance, holdings
        self._cards, self._driver = monitor.cards, monitor.driver
        self._mig = MigInstances(machine, monitor, lambda uuid: wanted.spoken_for(holdings.assignment, uuid))
        self._daemons, self._slices = daemons, slices
        self._locks: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._answering: set[Daemon] = set()  # The daemons that answered when last asked.
        self._errors: dict[str, str] = {}

    def has_work_for(self, shard: Shard) -> bool:
        return any(grant.mode != SHARING_MODE_EXCLUSIVE or self._in_mig_mode(grant.uuid) for grant in shard.devices)

    async def set_up_mig(self, shard: Shard) -> dict[tuple[str, Slot], str]:
        """For a shard that the assignment shows as claimed. Returns the UUIDs of its instances."""
        shared = wanted.mps_cards(shard)
        others = [grant for grant in shard.devices if grant.mode != SHARING_MODE_MPS]
        if shared and any(self._card(grant.uuid).facts.vendor == "nvidia" for grant in others):
            raise BackendError("an MPS client sees only its daemon's cards, so MPS cannot be mixed with other modes")
        mig_devices = {}
        for grant in shard.devices:
            try:
                for daemon in self._leftover_daemons():
                    if grant.uuid in daemon.cards:
                        with suppress(BackendError):  # It matters only if it holds the card, which is found below.
                            await self._settle_daemon(daemon)
                if grant.mode == SHARING_MODE_MIG:
                    slot = wanted.slot_of(grant)
                    mig_devices[grant.uuid, slot] = await self._make(grant.uuid, slot)
                elif self._in_mig_mode(grant.uuid):
                    async with self._locks[grant.uuid]:
                        await self._mig.turn_off(self._card(grant.uuid))
            except BackendError as failure:
                raise BackendError(f"{grant.uuid} cannot be set up: {failure}") from failure
        return mig_devices

    async def start_mps(self, assigned: AssignedShard, *, apart: bool) -> MpsAccess | None:
        """Work that is kept apart from the host gets its tenant's daemon, and other work the host's."""
        cards = wanted.mps_cards(assigned.shard)
        try:
            return await self._settle_daemon(Daemon(cards, assigned.tenant if apart else ""))
        except BackendError as failure:
            raise BackendError(f"MPS cannot be started on {', '.join(cards)}: {failure}") from failure

    async def settle_slices(self, shard: Shard) -> None:
        for grant in shard.devices:
            if wanted.is_time_sliced(grant) and grant.uuid in self._cards:
                try:
                    await self._settle_slice(grant.uuid)
                except BackendError as failure:
                    raise BackendError(f"{grant.uuid} cannot be set up: {failure}") from failure

    async def terminate_client(self, shard: Shard, card: Card, pid: int) -> None:
        for daemon in self._daemons.of_cards(wanted.mps_cards(shard)):
            await self._daemons.terminate(card.backend, self._driver, daemon, pid)

    async def stop_mps(self, assigned: AssignedShard) -> None:
        """Once its processes have gone, and unless another shard uses the daemon."""
        for daemon in self._daemons.of_cards(wanted.mps_cards(assigned.shard)):
            # A daemon waits for its clients before it quits. If several shards end at once, `run` stops it afterwards.
            in_use = wanted.uses_daemon(self._holdings.assignment, daemon, but_for=assigned.allocation_id)
            if daemon.cards[0] in self._cards and not in_use:
                with suppress(StillServingError):  # A foreign process, which keeps no share booked.
                    await self._settle_daemon(daemon)

    async def run(self) -> NoReturn:
        """Rebuilds what a reboot took, makes fixed layouts, and tidies up after forced releases."""
        holdings = self._holdings
        while True:
            await holdings.pulse.until(self._wrong)
            assignment = holdings.assignment
            if not await self.correct():
                await holdings.pulse.until(partial(holdings.has_moved_from, assignment), _RETRY_SECONDS)

    async def keep_watching_daemons(self, every_seconds: float) -> NoReturn:
        while True:
            await asyncio.sleep(every_seconds)
            if self._answering:
                self._answering.clear()  # So that `run` asks each again, and restarts any that has died.
                self._holdings.pulse.fire()

    async def correct(self) -> bool:
        """Whether all went well. A failure here ends no job: it is logged, and tried again."""
        errors = {}

        async def attempt(what: str, correction: Callable[[], Awaitable[object]]) -> None:
            try:
                await correction()
            except BackendError as failure:
                errors[what] = str(failure)
                if errors[what] != self._errors.get(what):
                    log.warning("cannot share a card as assigned", extra={"subject": what, "cause": errors[what]})

        await asyncio.gather(*(attempt(what, correction) for what, correction in self._wrong().items()))
        self._errors = errors
        return not errors

    def _wrong(self) -> _Corrections:
        if not (self._acceptance.owns_name and self._holdings.has_heard) or self._machine.observe_only:
            return {}
        assignment, wrong = self._holdings.assignment, _Corrections()
        for uuid, slot in sorted(wanted.slots(assignment)):
            if uuid in self._cards and not device_uuid(self._cards[uuid], slot):
                wrong[f"{slot[0]} at position {slot[1]} of {uuid}"] = partial(self._make, uuid, slot)
        # A card that is still in MIG mode waits for `set_up_mig` to switch it.
        usable = {uuid for uuid in self._cards if not self._in_mig_mode(uuid)}
        unanswered = (
            daemon
            for daemon in self._started_daemons() - self._answering
            if usable.issuperset(daemon.cards) and wanted.needs_daemon(assignment, daemon)
        )
        for daemon in (*unanswered, *self._leftover_daemons()):
            wrong[f"the MPS daemon of {daemon.key}"] = partial(self._settle_daemon, daemon)
        levels = wanted.levels(assignment)
        for uuid in usable:
            if self._slices.level(uuid) != levels.get(uuid, DEFAULT):
                wrong[f"the time slice of {uuid}"] = partial(self._settle_slice, uuid)
        return wrong

    def _started_daemons(self) -> set[Daemon]:
        return {daemon for uuid in self._cards for daemon in self._daemons.started(uuid)}

    def _leftover_daemons(self) -> list[Daemon]:
        """A releasing shard's is not one: its clients are terminated through it."""
        return [each for each in self._started_daemons() if not wanted.uses_daemon(self._holdings.assignment, each)]

    async def _make(self, uuid: str, slot: Slot) -> str:
        async with self._locks[uuid]:
            if (uuid, slot) not in wanted.slots(self._holdings.assignment):
                raise BackendError("the instance is no longer assigned")
            return await self._mig.make(self._card(uuid), slot)

    async def _settle_daemon(self, daemon: Daemon) -> MpsAccess | None:
        async with self._locks[daemon]:
            backend = self._card(daemon.cards[0]).backend
            self._answering.discard(daemon)
            if not wanted.needs_daemon(self._holdings.assignment, daemon):
                await self._daemons.stop(backend, self._driver, daemon)
                return None
            access = await self._daemons.start(backend, self._driver, daemon)
            self._answering.add(daemon)
            return access

    async def _settle_slice(self, uuid: str) -> None:
        async with self._locks[uuid]:
            level = wanted.levels(self._holdings.assignment).get(uuid, DEFAULT)
            await self._slices.set(self._card(uuid), self._driver, level)

    def _in_mig_mode(self, uuid: str) -> bool:
        mig = self._cards[uuid].facts.mig if uuid in self._cards else None
        return bool(mig and mig.enabled)

    def _card(self, uuid: str) -> Card:
        if uuid not in self._cards:
            raise BackendError(f"{uuid} is missing")
        return self._cards[uuid]
