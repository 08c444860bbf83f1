"""Detects one machine's devices and keeps reading them. Each is read on its own, so one that hangs delays no other."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import NoReturn

from rackwise.limits import MAX_DEVICES_PER_NODE
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.device_pb2 import Reading
from rackwise_node.backends.driver_calls import DriverCalls
from rackwise_node.backends.facts import DeviceFacts, Mig, Sample
from rackwise_node.backends.interface import Backend, BackendError, DeviceLostError, Outcome, Probe, UnsupportedError
from rackwise_node.backends.mig_positions import Slot
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.fault_file import FaultFile
from rackwise_node.monitor.foreign_use import CardHolder
from rackwise_node.monitor.health import Condition, DeviceHealth, HealthPolicy
from rackwise_node.monitor.loans import CardLoans
from rackwise_node.monitor.messages import detection_notes, reading_message
from rackwise_node.monitor.sightings import ProcessFile
from rackwise_node.processes.marks import Identity, identify
from rackwise_node.settings import NodeSettings

log = logging.getLogger(__name__)

# A probe may try several sources in turn, each with a timeout of its own.
_PROBE_TIMEOUTS = 6


class Monitor:
    def __init__(
        self,
        machine: Machine,
        settings: NodeSettings,
        faults: FaultFile,
        processes: ProcessFile,
        clock: Clock,
        holders_of: Callable[[str], Sequence[CardHolder] | None],
        on_change: Callable[[], None],
    ) -> None:
        self.cards: dict[str, Card] = {}
        self.probes: list[Probe] = []
        self.away: set[str] = set()
        """The cards that a virtual machine has, which their own driver does not list."""
        self.in_repair: set[str] = set()
        self.not_ready: dict[Backend, str] = {}
        """The backends that could start no work on this host when that was last tried, and why."""
        self._let_go: set[Backend] = set()
        self._handles: defaultdict[Backend, asyncio.Lock] = defaultdict(asyncio.Lock)  # A probe would open one again.
        self.loans = CardLoans()
        self.driver = DriverCalls(settings.driver_timeout_seconds)
        self._prober = DriverCalls(_PROBE_TIMEOUTS * settings.driver_timeout_seconds)
        self._machine, self._settings, self._faults, self._clock = machine, settings, faults, clock
        self._processes, self._holders_of, self._on_change = processes, holders_of, on_change
        self._policy = HealthPolicy(
            settings.max_temperature_celsius,
            settings.max_utilization_percent,
            settings.good_samples,
            settings.quarantine_xids,
            frozenset(settings.check_when),
            settings.allow_unwatched_gpus,
        )
        self._scrubs = settings.scrub_memory and not machine.observe_only
        self._blind_vendors: set[str] = set()
        self._unseen_xids: dict[str, list[int]] = {}
        self._with_leftovers: set[Card] = set()
        self._pulse = Pulse()

    async def start(self) -> None:
        await self.detect()
        await asyncio.gather(*map(self.read, self.cards.values()))

    async def run(self, delay_seconds: float = 0.0) -> NoReturn:
        await asyncio.sleep(delay_seconds)
        detected_at = self._clock.monotonic()
        running: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(self._settings.monitor_seconds)
                running = {key: task for key, task in running.items() if not task.done()}
                due = self._clock.monotonic() - detected_at >= self._settings.detect_seconds
                if "" not in running and (due or self._blind_vendors or self._has_new_plugins()):
                    detected_at = self._clock.monotonic()
                    running[""] = group.create_task(self.detect())
                for uuid, card in self.cards.items():
                    if card.takes_readings and uuid not in running:
                        running[uuid] = group.create_task(self.read(card))

    async def keep_checking_leftovers(self) -> NoReturn:
        """Most jobs end just before their release, and their cards should not wait for the next reading."""
        while True:
            await self._pulse.until(lambda: self._with_leftovers)
            cards, self._with_leftovers = self._with_leftovers, set()
            await asyncio.gather(*map(self.read, cards))

    async def detect(self) -> None:
        self._has_new_plugins()
        backends = self._machine.backends_and_plugins()
        limit_changes = {uuid: card.limit_changes for uuid, card in self.cards.items()}
        mig_readings = {uuid: card.mig_readings for uuid, card in self.cards.items()}
        probes = await asyncio.gather(*map(self._probe, backends))
        if probes == self.probes and not any(backend.may_block for backend in backends):
            return
        notes_before, cards_before = detection_notes(self.probes), dict(self.cards)
        self.probes = probes
        for backend, probe in zip(backends, probes, strict=True):
            self._apply_probe(backend, probe, limit_changes, mig_readings)
        if detection_notes(probes) != notes_before or self.cards.keys() != cards_before.keys():
            self._on_change()
        # A last reading tells a card that the driver has lost, which is a fault, from one that was taken away.
        dropped = [card for uuid, card in cards_before.items() if uuid not in self.cards and card.takes_readings]
        await asyncio.gather(*(self.read(card) for card in dropped if not card.health.status.fault_id))

    async def read(self, card: Card) -> None:
        def take_sample() -> tuple[Sample, dict[int, Identity]]:
            sample = card.backend.sample(uuid)
            # The driver gives each XID once, so those of a sample that comes too late are kept for the next.
            unseen_xids.extend(sample.xids)
            return sample, identify(sample.processes or (), known)

        uuid, limit_changes, known = card.facts.uuid, card.limit_changes, self.identities()
        if self._is_out_of_reach(card):
            return
        unseen_xids = self._unseen_xids.setdefault(uuid, [])
        try:
            sample, identities = await self.driver.run(card.backend, "sample", uuid, take_sample)
        except BackendError as error:
            if not self._is_out_of_reach(card):
                with self._changing(card):
                    self._fail(card, error)
        else:
            if self._is_out_of_reach(card):
                return
            if card.limit_changes != limit_changes:
                sample = replace(sample, power_limit_watts=None)
            if unseen_xids:
                sample = replace(sample, xids=tuple(unseen_xids))
                unseen_xids.clear()
            with self._changing(card):
                card.observe(sample, identities, self._clock.monotonic())
                card.find_foreign_use(self._holders_of(uuid))
            for xid in sample.xids:
                log.warning("the driver raised an XID", extra={"device": uuid, "xid": xid})

    def report_soon(self) -> None:
        """For a change in what the node can do with its cards."""
        self._on_change()

    def note_mig(self, card: Card, mig: Mig) -> None:
        card.mig_readings += 1
        with self._changing(card):
            self._set_facts(card, replace(card.facts, mig=mig))

    def quarantine(self, card: Card, reason: str, fault_id: str = "") -> None:
        with self._changing(card):
            card.health.quarantine(reason, fault_id)

    def is_quarantined(self, uuid: str) -> bool:
        """A card that has gone missing keeps its fault."""
        return bool(self._faults.get(uuid).fault_id)

    def fault_of(self, uuid: str) -> str:
        return self._faults.get(uuid).reason

    def was_lost(self, uuid: str) -> bool:
        """Whether it went missing in quarantine, and the host has not been rebooted since."""
        record = self._faults.get(uuid)
        return uuid not in self.cards and bool(record.fault_id) and record.seen_in_boot == self._machine.boot_id

    def note_repaired(self, card: Card) -> None:
        with self._changing(card):
            card.health.note_repair()
            card.takes_readings = True

    def note_checked(self, card: Card) -> None:
        with self._changing(card):
            card.health.record = replace(card.health.record, check_due=None)

    def note_host(self, backend: Backend, fault: str) -> None:
        """Empty once the backend can start work again."""
        if self.not_ready.pop(backend, "") != fault:
            log.warning(
                "this host's GPUs can start no work" if fault else "this host's GPUs work again", extra={"cause": fault}
            )
            self._on_change()
        if fault:
            self.not_ready[backend] = fault

    def host_fault_of(self, card: Card) -> str:
        """What one card says of the host holds for all of its backend's."""
        troubles = (each.host_trouble for each in self.cards.values() if each.backend is card.backend)
        return next(filter(None, troubles), "") or self.not_ready.get(card.backend, "")

    def set_aside(self, card: Card, reason: str) -> None:
        with self._changing(card):
            card.health.blind(reason)

    def keep_away(self, backend: Backend, facts: DeviceFacts) -> None:
        if facts.uuid not in self.cards:
            self.cards[facts.uuid] = Card(backend, facts, DeviceHealth(self._policy, self._faults.get(facts.uuid)), {})
            self.cards[facts.uuid].health.unmonitored()
            self.cards[facts.uuid].wants_scrubs = backend.resets_by_scrubbing and self._scrubs
        self.away.add(facts.uuid)
        self.cards[facts.uuid].sample, self.cards[facts.uuid].takes_readings = None, False

    async def bring_back(self, card: Card) -> bool:
        """Whether its driver lists it again."""
        if all(facts.uuid != card.facts.uuid for facts in (await self._probe(card.backend)).devices):
            return False
        self.away.discard(card.facts.uuid)
        card.takes_readings = True
        await self.read(card)
        return True

    @asynccontextmanager
    async def without(self, backend: Backend) -> AsyncIterator[None]:
        """Closes a backend's handle on its driver for a while, in which its cards are not read."""
        async with self._handles[backend]:
            self._let_go.add(backend)
            try:
                await self.driver.run(backend, "close", backend.vendor, backend.close)
                yield
            finally:
                with suppress(BackendError):
                    await self._prober.run(backend, "probe", backend.vendor, backend.probe)
                self._let_go.discard(backend)
                self._pulse.fire()
                self._on_change()

    async def has_hold_of(self, backend: Backend) -> None:
        await self._pulse.until(lambda: backend not in self._let_go)

    def has_driver_of(self, card: Card) -> bool:
        return card.backend not in self._let_go

    def note_unscrubbed(self, card: Card, holder: CardHolder) -> None:
        with self._changing(card):
            card.unscrubbed[holder.allocation_id] = holder
            card.find_foreign_use(self._holders_of(card.facts.uuid))

    def note_scrub(self, card: Card, slot: Slot | None) -> None:
        with self._changing(card):
            card.unscrubbed = {key: each for key, each in card.unscrubbed.items() if slot not in (None, each.slot)}

    def holders_changed(self, *, any_forgotten: bool) -> None:
        for uuid, card in self.cards.items():
            if any_forgotten or card.processes or card.finding.foreign or card.wants_scrubs:
                foreign = card.finding.foreign
                with self._changing(card):
                    card.find_foreign_use(self._holders_of(uuid))
                if card.finding.foreign not in (None, foreign):
                    self._with_leftovers.add(card)
                    self._pulse.fire()

    def identities(self) -> dict[int, Identity]:
        """Of the processes last seen on any card."""
        return {pid: seen.identity for card in self.cards.values() for pid, seen in card.sightings.items()}

    def clear_fault(self, uuid: str, fault_id: str) -> None:
        if card := self.cards.get(uuid):
            with self._changing(card):
                card.takes_readings |= card.health.clear(fault_id)
        elif (health := DeviceHealth(self._policy, self._faults.get(uuid))).clear(fault_id):
            self._faults.set(uuid, health.record)
            self._on_change()

    def readings(self) -> list[Reading]:
        """A simulated card that takes no readings still has the limit that was set on it."""
        now = self._clock.monotonic()
        return [
            reading_message(uuid, card.sample, now - card.sampled_at, card.facts.power_limit_watts, card.idle_seconds)
            if card.sample
            else Reading(device_uuid=uuid, power_limit_watts=card.facts.power_limit_watts)
            for uuid, card in self.cards.items()
            if card.sample or (card.facts.simulated and card.backend.sets_power_limits)
        ]

    def _is_out_of_reach(self, card: Card) -> bool:
        """A check or a proof of GPU is not foreign, and neither they nor a virtual machine are a fault."""
        return card.facts.uuid in self.loans or card.facts.uuid in self.away or card.backend in self._let_go

    def _has_new_plugins(self) -> bool:
        return bool(self._machine.plugins and self._machine.plugins.find_new())

    async def _probe(self, backend: Backend) -> Probe:
        try:
            async with self._handles[backend]:
                probe = await self._prober.run(backend, "probe", backend.vendor, backend.probe)
            if not isinstance(probe, Probe):
                raise BackendError(f"the probe returned {type(probe).__name__}, not a Probe")
        except BackendError as error:
            return Probe(backend.vendor, Outcome.FAILED, detail=str(error))
        return probe

    def _apply_probe(
        self, backend: Backend, probe: Probe, limit_changes: dict[str, int], mig_readings: dict[str, int]
    ) -> None:
        known = {uuid: card for uuid, card in self.cards.items() if card.backend is backend and uuid not in self.away}
        if probe.outcome is Outcome.FAILED and known:
            # A failed probe does not show that the cards have gone. Those that can still be read speak for themselves.
            self._blind_vendors.add(backend.vendor)
            for card in known.values():
                if not card.takes_readings:
                    with self._changing(card):
                        card.health.blind(probe.detail)
            return
        self._blind_vendors.discard(backend.vendor)
        if probe.outcome is Outcome.FAILED and backend not in self._machine.backends:
            self._blind_vendors.add(backend.vendor)  # A plugin that is still starting.
        for facts in probe.devices:
            if facts.uuid in self.away:
                continue
            if facts.uuid in known:
                card = known.pop(facts.uuid)
            elif facts.kind and len(self.cards) >= MAX_DEVICES_PER_NODE:  # Or inventory would refuse the whole node.
                log.warning("a plugin's device is left out, since the node is full", extra={"device": facts.uuid})
                continue
            else:
                health = DeviceHealth(self._policy, self._faults.get(facts.uuid))
                sightings = self._processes.get(facts.uuid, self._machine.boot_id)
                card = self.cards[facts.uuid] = Card(backend, facts, health, sightings)
                card.wants_scrubs = backend.resets_by_scrubbing and self._scrubs
            if card.limit_changes != limit_changes.get(facts.uuid, 0):
                facts = replace(facts, power_limit_watts=card.facts.power_limit_watts)
            if card.mig_readings != mig_readings.get(facts.uuid, 0):
                facts = replace(facts, mig=card.facts.mig)
            with self._changing(card):
                card.takes_readings = True
                self._set_facts(card, facts)
        for uuid in known:
            del self.cards[uuid]

    def _set_facts(self, card: Card, facts: DeviceFacts) -> None:
        before, card.facts = card.facts, facts
        if facts.mig != before.mig:
            card.find_foreign_use(self._holders_of(facts.uuid))

    def _fail(self, card: Card, error: BackendError) -> None:
        card.sample = None
        if isinstance(error, UnsupportedError):
            card.takes_readings = False
            card.health.unmonitored(card.backend.without_readings)
            return
        card.health.blind(str(error))
        if isinstance(error, DeviceLostError):
            card.health.quarantine(f"the driver lost it: {error}")

    @contextmanager
    def _changing(self, card: Card) -> Iterator[None]:
        before, status_before = card.reportable(), card.health.status
        yield
        if card.health.record.fault_id:
            card.health.record = replace(card.health.record, seen_in_boot=self._machine.boot_id)
        self._faults.set(card.facts.uuid, card.health.record)
        self._processes.set(card.facts.uuid, self._machine.boot_id, card.sightings)
        if card.reportable() != before:
            self._on_change()
        status = card.health.status
        if status != status_before and status.condition is not Condition.HEALTHY:
            extra = {"device": card.facts.uuid, "health": status.condition.name.lower(), "cause": status.reason}
            log.warning("a device takes no new work", extra=extra)
