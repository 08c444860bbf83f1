"""Holds each job to its share of its cards' memory, by the driver's own count, and whether or not it has the shim."""

import asyncio
import logging
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from rackwise.errors import RackwiseError
from rackwise.limits import MAX_OVER_SHARE_GRACE_SECONDS
from rackwise.runtime.messages import copy_of
from rackwise.runtime.timing.clock import Clock
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING, SHARD_STATE_CLAIMED, DeviceGrant, ShareUse
from rackwise.v1.assignment_pb2 import AssignedShard, ShareReport
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.tool_output import MIB
from rackwise_node.hardware.wanted_modes import has_memory_share
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.monitor.overuse import Overuse, overuse
from rackwise_node.processes.marks import identify, innermost_pid
from rackwise_node.runner.killing import Killer
from rackwise_node.runner.runners import Runners
from rackwise_node.settings import NodeSettings
from rackwise_node.shim.folders import ShimFolders
from rackwise_node.shim.share_files import CardLedger, ShareFiles, overhead_bytes

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
SCHEDULER_SECONDS = 3.0
"""How long the scheduler has to evict a job that must stop, before the node stops it alone."""
_CHECKS_BETWEEN_SPILL_REPORTS = 10  # Each report is stored, and a job may spill and free all the time.


class _Use(NamedTuple):
    """What the driver counts for one job on one card."""

    memory_mib: int = 0
    pids: tuple[tuple[int, int], ...] = ()  # On the host, and in the job.


@dataclass(slots=True)
class _OnCard:
    ledger: CardLedger = field(default_factory=CardLedger)
    overhead_bytes: int = 0
    pids: tuple[tuple[int, int], ...] = ()
    over_since: float | None = None
    complaint: str = ""


@dataclass(slots=True)
class _Job:
    cards: defaultdict[str, _OnCard] = field(default_factory=lambda: defaultdict(_OnCard))
    stopping_since: float | None = None
    told: ShareReport = field(default_factory=ShareReport)
    told_at: float = float("-inf")


@dataclass(slots=True)
class ShareWatch:
    """Reads each shared card's processes every second. It warns a job that is over its share, and then stops it."""

    settings: NodeSettings
    holdings: Holdings
    monitor: Monitor
    runners: Runners
    killer: Killer
    folders: ShimFolders
    scheduler: SchedulerLink
    clock: Clock
    _jobs: defaultdict[str, _Job] = field(default_factory=lambda: defaultdict(_Job))

    async def run(self) -> NoReturn:
        """Neither a card that hangs nor a scheduler that does holds up the checks of the other cards."""
        running: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                await self.holdings.pulse.until(lambda: self._jobs or self._shares())
                for key in [key for key in self._jobs if self.holdings.shard_of(key) is None]:
                    del self._jobs[key]
                running = {key: task for key, task in running.items() if not task.done()}
                for uuid in {grant.uuid for _, grant in self._shares()} - running.keys():
                    if card := self.monitor.cards.get(uuid):
                        running[uuid] = group.create_task(self._check(card))
                if "" not in running:
                    running[""] = group.create_task(self._report_news())
                await asyncio.sleep(self._check_seconds)

    async def report_now(self, allocation_id: str) -> None:
        """At a workload's end, so that its record has all that it spilled, and why it was stopped."""
        assigned, files = self.holdings.shard_of(allocation_id), self._files(allocation_id)
        for grant in assigned.shard.devices if assigned and files else ():
            if files and (ledger := files.read(allocation_id, grant.uuid)):
                self._jobs[allocation_id].cards[grant.uuid].ledger = ledger
        if allocation_id in self._jobs and (report := self._report_of(allocation_id)) != self._told(allocation_id):
            await self._send([report])

    @property
    def _check_seconds(self) -> float:
        return min(CHECK_SECONDS, self.settings.monitor_seconds)

    def _shares(self) -> list[tuple[AssignedShard, DeviceGrant]]:
        """A job that was never prepared, or was adopted, is not the node's to stop."""
        return [
            (each, grant)
            for each in self.holdings.assignment.shards
            if each.shard.state == SHARD_STATE_CLAIMED and each.allocation_state != ALLOCATION_STATE_RELEASING
            for grant in each.shard.devices
            if has_memory_share(grant)
        ]

    def _files(self, allocation_id: str) -> ShareFiles | None:
        return self.folders.find(shard.record.shim_folder) if (shard := self.runners.shard(allocation_id)) else None

    async def _check(self, card: Card) -> None:
        def read() -> tuple[dict[str, _Use], dict[str, tuple[CardLedger | None, CardLedger | None]]]:
            before = {key: each.read(key, uuid) for key, each in files.items()}
            processes = card.backend.processes(uuid)
            ledgers = {key: (before[key], each.read(key, uuid)) for key, each in files.items()}
            identities, uses = identify(processes, known), defaultdict[str, _Use](_Use)
            for process in (each for each in processes if each.pid in identities):
                if in_job := innermost_pid(process.pid):  # The driver lists one for a while after its end.
                    use = uses[mark := holdings.mark_of(identities[process.pid].mark)]
                    uses[mark] = _Use(use.memory_mib + (process.memory_mib or 0), (*use.pids, (process.pid, in_job)))
            return uses, ledgers

        uuid, holdings, known = card.facts.uuid, self.holdings, self.monitor.identities()
        keys = [each.allocation_id for each, grant in self._shares() if grant.uuid == uuid]
        files = {key: found for key in keys if (found := self._files(key))}
        try:
            uses, ledgers = await self.monitor.driver.run(card.backend, "shares", uuid, read)
        except BackendError:  # The monitor reports a card that cannot be read.
            return
        shares_mib = Counter[str]()  # A container's two allocations have one mark.
        for holder in holdings.of_card(uuid) or ():
            shares_mib[holdings.mark_of(holder.allocation_id)] += holder.memory_mib or 0
        card_mib = (card.facts.memory_mib or 0) - (card.facts.reserved_memory_mib or 0)
        over = overuse(card_mib, shares_mib, {mark: use.memory_mib for mark, use in uses.items()})
        for assigned, grant in self._shares():
            if grant.uuid == uuid and (key := assigned.allocation_id) in keys:
                use = uses[mark := holdings.mark_of(key)]
                if key in files:
                    self._tell_shim(key, uuid, files[key], use, *ledgers[key])
                self._judge(key, uuid, over.get(mark))
                await self._stop_if_due(assigned, grant, card, use)

    def _tell_shim(
        self, key: str, uuid: str, files: ShareFiles, use: _Use, before: CardLedger | None, after: CardLedger | None
    ) -> None:
        job = self._jobs[key]
        is_first, on_card = uuid not in job.cards, job.cards[uuid]
        if before and after:
            on_card.ledger, known_bytes = after, on_card.overhead_bytes
            on_card.overhead_bytes = overhead_bytes(known_bytes, use.memory_mib * MIB, before, after)
            if is_first or on_card.overhead_bytes != known_bytes:
                files.set_overhead(key, uuid, on_card.overhead_bytes)
        if is_first or use.pids != on_card.pids:
            on_card.pids = use.pids
            files.set_pids(dict(pair for each in job.cards.values() for pair in each.pids))

    def _judge(self, key: str, uuid: str, over: Overuse | None) -> None:
        job, now = self._jobs[key], self.clock.monotonic()
        on_card = job.cards[uuid]
        if job.stopping_since is not None:
            return
        if over is None:
            on_card.over_since, on_card.complaint = None, ""
            return
        amounts = f"{over.used_mib:,} MiB of {uuid}, where its share is {over.share_mib:,} MiB"
        if on_card.over_since is None:
            on_card.over_since = now
            on_card.complaint = f"it uses {amounts}, and will be stopped unless it frees the rest"
            log.warning("a job is over its share of a card's memory", extra={"allocation": key, "cause": amounts})
        elif now - on_card.over_since >= over.allowed_seconds(self.settings.over_share_seconds):
            for each in job.cards.values():
                each.complaint = ""
            job.stopping_since = now
            on_card.complaint = (
                f"it stayed at {amounts}" + ", in memory that others had booked" * over.crowds_neighbours
            )
            log.warning("a job is stopped, since it stayed over its share", extra={"allocation": key, "cause": amounts})

    async def _stop_if_due(self, assigned: AssignedShard, grant: DeviceGrant, card: Card, use: _Use) -> None:
        """The scheduler's eviction does all this first, unless the scheduler is out of reach."""
        key, since = assigned.allocation_id, self._jobs[assigned.allocation_id].stopping_since
        if since is None or (late_seconds := self.clock.monotonic() - since - SCHEDULER_SECONDS) < 0:
            return
        if not self.holdings.is_evicting(key):
            (warned := copy_of(assigned)).grace.FromSeconds(MAX_OVER_SHARE_GRACE_SECONDS)
            await self.runners.warn(warned)
        if late_seconds >= MAX_OVER_SHARE_GRACE_SECONDS and use.pids and (shard := self.runners.shard(key)):
            with suppress(BackendError):  # It is tried again at the next check.
                await self.killer.clear_card(shard, assigned, grant, card)

    def _told(self, key: str) -> ShareReport:
        """After a restart of this service, the assignment has what the scheduler was last told."""
        job, assigned = self._jobs[key], self.holdings.shard_of(key) or AssignedShard()
        return job.told if job.told.allocation_id else ShareReport(allocation_id=key, use=assigned.shard.share_use)

    def _report_of(self, key: str) -> ShareReport:
        def mib(figures: list[int]) -> int:
            return min(-(-sum(figures) // MIB), booked_mib)

        job, assigned = self._jobs[key], self.holdings.shard_of(key) or AssignedShard()
        cards, booked_mib = job.cards.values(), sum(grant.spill_mib for grant in assigned.shard.devices)
        use = ShareUse(
            spilled_mib=mib([each.ledger.spilled_bytes for each in cards]),
            peak_spilled_mib=mib([each.ledger.peak_spilled_bytes for each in cards]),
            overuse=next((each.complaint for each in cards if each.complaint), ""),
        )
        return ShareReport(allocation_id=key, use=use, must_stop=job.stopping_since is not None)

    async def _report_news(self) -> None:
        def is_news(report: ShareReport) -> bool:
            told, age_seconds = self._told(report.allocation_id), now - self._jobs[report.allocation_id].told_at
            is_urgent = (report.use.overuse, report.must_stop) != (told.use.overuse, told.must_stop)
            return is_urgent or (report != told and age_seconds >= _CHECKS_BETWEEN_SPILL_REPORTS * self._check_seconds)

        now = self.clock.monotonic()
        if reports := list(filter(is_news, map(self._report_of, filter(self.holdings.is_running, self._jobs)))):
            await self._send(reports)

    async def _send(self, reports: list[ShareReport]) -> None:
        with suppress(RackwiseError):  # What was not told is news again at the next check.
            await self.scheduler.report_shares(self.holdings.assignment.node, reports)
            for report in reports:
                job = self._jobs[report.allocation_id]
                job.told, job.told_at = report, self.clock.monotonic()
