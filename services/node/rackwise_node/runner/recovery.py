"""Stands between the scheduler's assignment and the rest of the node, and keeps a job that the scheduler has forgotten.

A shard that leaves the assignment while the node is connected has ended. One that has left when the node connects is
kept until the scheduler has said which it is: ended, or forgotten. A forgotten one stays in the node's own
assignment, so it keeps its processes, caps and modes, and its cards are reported as in foreign use. It is reset once
its work is over.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from rackwise.errors import RackwiseError
from rackwise.limits import MAX_BATCH_SIZE
from rackwise.runtime.messages import copy_of
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock, timestamp
from rackwise.v1 import assignment_pb2 as pb
from rackwise.v1.allocation_pb2 import (
    ALLOCATION_STATE_ACTIVE,
    ALLOCATION_STATE_RELEASING,
    SHARD_STATE_BOOKED,
    SHARD_STATE_CLAIMED,
)
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise_node.assignment.acceptance import Acceptance
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.processes.marks import Started
from rackwise_node.runner.leases import Leases
from rackwise_node.runner.marked_jobs import MarkedJob, MarkedJobs
from rackwise_node.runner.runners import Runners
from rackwise_node.state.claim_files import ClaimFiles

log = logging.getLogger(__name__)

UNSTARTED_SECONDS = 600.0
"""A forgotten job that has shown no process keeps its cards for this long, since it may be about to start."""

_CHECK_SECONDS = 0.25
_LOOK_SECONDS = 2.0
_START_TIME_ERROR_NS = 2 * NS_PER_SECOND  # The kernel gives the time of its boot in whole seconds.


@dataclass(slots=True)
class _Work:
    """What the node has seen of a job's processes."""

    since: float
    processes: list[Started] = field(default_factory=list)
    look_at: float = 0.0


class Recovery:
    """Passes assignments on to the node, and adds the running shards that the scheduler has forgotten."""

    def __init__(
        self,
        acceptance: Acceptance,
        holdings: Holdings,
        monitor: Monitor,
        runners: Runners,
        leases: Leases,
        scheduler: SchedulerLink,
        files: ClaimFiles,
        marked: MarkedJobs,
        clock: Clock,
        report_soon: Callable[[], None],
    ) -> None:
        self._holdings, self._monitor, self._scheduler = holdings, monitor, scheduler
        self._runners, self._leases = runners, leases
        self._files, self._marked, self._clock, self._report_soon = files, marked, clock, report_soon
        self._acceptance, self._given = acceptance, holdings.assignment
        self._running = files.left_by_last_run(self._given.node)
        self._doubted: set[str] = set()
        self._forgotten: dict[str, _Work] = {}
        self._vouched: dict[str, _Work] = {}
        self._outage = OutageLog("tell the scheduler what runs here")

    def receive(self, assignment: pb.Assignment, *, after_break: bool) -> None:
        self._given, shown = assignment, {each.allocation_id: each for each in assignment.shards}
        for key, known in self._running.copy().items():
            now = shown.get(key)
            if key in self._forgotten:
                continue
            if now is None or _has_gone_back(known, now):
                if after_break or key in self._doubted:
                    self._doubted.add(key)
                else:
                    self._drop(key)
            elif now.allocation_state == ALLOCATION_STATE_RELEASING:
                self._drop(key)
            else:
                self._doubted.discard(key)
                self._keep(now)
        for key, now in shown.items():
            is_news = not (key in self._running or now.unconfirmed or self.is_awaited())
            if is_news and now.allocation_state != ALLOCATION_STATE_RELEASING:
                self._keep(now)
        self._pass_on()

    def is_awaited(self) -> bool:
        return self._given.HasField("backup_time")

    def is_unsettled(self) -> bool:
        return bool(self._doubted) or self.is_awaited()

    def note_reset(self, allocation_id: str) -> None:
        if allocation_id in self._forgotten:
            self._drop(allocation_id)
            self._pass_on()

    async def run(self) -> NoReturn:
        while True:
            await self._holdings.pulse.until(lambda: self.is_unsettled() or self._forgotten or self._vouched)
            try:
                if self.is_unsettled() and self._acceptance.owns_name:
                    await self._reconcile()
                    self._outage.worked()
            except RackwiseError as error:
                self._outage.failed(error)
            await self._follow_work()
            await asyncio.sleep(_CHECK_SECONDS)

    async def _reconcile(self) -> None:
        found = await self._marked.by_mark() if self.is_awaited() else {}
        asked = self._shards_of(found) | self._running
        answer = await self._report(asked, final=False)
        forgotten = set(answer.forgotten_allocation_ids)
        for key in forgotten.intersection(asked).difference(self._forgotten):
            about = {"allocation": key, "devices": _uuids(asked[key])}
            log.warning("the scheduler has no record of a job, which runs on and keeps its devices", extra=about)
            self._keep(asked[key])
            self._forgotten[key] = _Work(self._clock.monotonic(), found[key].processes if key in found else [])
        shown = {each.allocation_id: each for each in self._given.shards}
        for key in self._doubted & asked.keys():
            if key in forgotten:
                self._doubted.remove(key)
            elif key in answer.ended_allocation_ids:
                self._drop(key)
        for key in found.keys() & shown.keys() - forgotten:
            # Its launcher may have been known only to a state folder that is lost, so its processes stand in.
            if shown[key].job.HasField("lease") and not ((shard := self._runners.shard(key)) and shard.record.launcher):
                self._vouched.setdefault(key, _Work(self._clock.monotonic(), found[key].processes))
                self._leases.vouched.add(key)
        self._pass_on()
        if self.is_awaited():
            self._report_soon()  # Inventory may have been restored too.
            if forgotten:
                await self._report(asked, final=True)

    async def _report(self, shards: dict[str, pb.AssignedShard], *, final: bool) -> pb.ReportAssignmentResponse:
        complete_ns = self._files.complete_ns if len(shards) <= MAX_BATCH_SIZE else None
        holdings = pb.Holdings(
            complete_time=None if complete_ns is None else timestamp(complete_ns),
            foreign_device_uuids=[uuid for uuid, card in self._monitor.cards.items() if card.finding.foreign],
            final=final,
        )
        for key, assigned in list(shards.items())[:MAX_BATCH_SIZE]:
            holdings.shards.add(allocation_id=key, claimed=_is_claimed(assigned), device_uuids=_uuids(assigned))
        return await self._scheduler.report_holdings(self._given.node, holdings)

    def _shards_of(self, found: dict[str, MarkedJob]) -> dict[str, pb.AssignedShard]:
        """For a job that is known only by its processes, whole cards stand in for whatever it was given."""
        card_of = {
            name: uuid
            for uuid, card in self._monitor.cards.items()
            for name in (uuid, *(name for each in card.mig_instances() for name in each.device_uuids))
        }
        shards, shown = {}, {each.allocation_id: each for each in self._given.shards}
        started = self._holdings.marks
        # A container keeps its first allocation's mark through those that it takes later.
        carried_by = {mark: key for key, mark in started.items() if key != mark}
        for mark, job in found.items():
            key = carried_by.get(mark, mark)
            uuids = sorted({card_of[name] for name in job.device_ids if name in card_of})
            is_recent = job.last_start_ns > self._given.backup_time.ToNanoseconds() - _START_TIME_ERROR_NS
            if mark in shown:
                if uuids or not shown[mark].shard.devices:
                    shards[mark] = copy_of(shown[mark])
                    shards[mark].shard.state = SHARD_STATE_CLAIMED
            # A job that 0.1.0 started is in the journal, and has no claim file.
            elif key not in shown and (key in started or (uuids and is_recent)):
                shards[key] = assigned = pb.AssignedShard(allocation_id=key, allocation_state=ALLOCATION_STATE_ACTIVE)
                assigned.shard.node, assigned.shard.state = self._given.node, SHARD_STATE_BOOKED
                for uuid in uuids:
                    assigned.shard.devices.add(uuid=uuid, mode=SHARING_MODE_EXCLUSIVE)
        return shards

    async def _follow_work(self) -> None:
        for key, work in self._vouched.copy().items():
            if not (self._holdings.is_running(key) and await self._has_processes(key, work)):
                del self._vouched[key]
                self._leases.vouched.discard(key)
        for key, work in self._forgotten.copy().items():
            if self._holdings.is_running(key) and await self._is_over(key, work):
                log.info("a job of which the scheduler has no record is over", extra={"allocation": key})
                if _is_claimed(self._running[key]):
                    self._running[key] = copy_of(self._running[key])
                    self._running[key].allocation_state = ALLOCATION_STATE_RELEASING
                else:
                    self._drop(key)
                self._pass_on()

    async def _is_over(self, allocation_id: str, work: _Work) -> bool:
        shard = self._runners.shard(allocation_id)
        if shard and shard.record.launcher:
            return not shard.is_launcher_alive()
        has_begun = bool(work.processes)
        if (shard and (shard.containers() or shard.contained_pids())) or await self._has_processes(allocation_id, work):
            return False
        # Rackwise starts a job as soon as it has prepared it.
        patience_seconds = 2 * _LOOK_SECONDS if shard and shard.record.kinds else UNSTARTED_SECONDS
        return has_begun or self._clock.monotonic() - work.since >= patience_seconds

    async def _has_processes(self, allocation_id: str, work: _Work) -> bool:
        if any(each.is_alive() for each in work.processes):
            return True
        if not work.processes and self._clock.monotonic() < work.look_at:
            return False
        mark, work.look_at = self._holdings.mark_of(allocation_id), self._clock.monotonic() + _LOOK_SECONDS
        job = (await self._marked.by_mark()).get(mark)
        on_cards = [
            Started(pid, each.started_ms)
            for pid, each in self._monitor.identities().items()
            if each.mark == mark and each.started_ms is not None
        ]
        work.processes = list(filter(Started.is_alive, [*(job.processes if job else ()), *on_cards]))
        return bool(work.processes)

    def _keep(self, assigned: pb.AssignedShard) -> None:
        if _is_claimed(assigned) and assigned != self._running.get(assigned.allocation_id):
            self._files.write(assigned)
        self._running[assigned.allocation_id] = assigned

    def _drop(self, allocation_id: str) -> None:
        if _is_claimed(assigned := self._running.pop(allocation_id)):
            self._files.remove(assigned)
        self._doubted.discard(allocation_id)
        self._forgotten.pop(allocation_id, None)

    def _pass_on(self) -> None:
        assignment = self._given
        if own := self._doubted | self._forgotten.keys():
            assignment = copy_of(self._given)
            del assignment.shards[:]
            assignment.shards.extend(each for each in self._given.shards if each.allocation_id not in own)
            assignment.shards.extend(self._running[key] for key in sorted(own))
        self._holdings.apply(assignment, frozenset(self._forgotten), frozenset(self._doubted))


def _is_claimed(assigned: pb.AssignedShard) -> bool:
    return assigned.shard.state == SHARD_STATE_CLAIMED


def _uuids(assigned: pb.AssignedShard) -> list[str]:
    return [grant.uuid for grant in assigned.shard.devices]


def _has_gone_back(known: pb.AssignedShard, now: pb.AssignedShard) -> bool:
    """No scheduler takes a claim back or moves a shard, unless its store is older than what the node has seen."""
    return (_is_claimed(known) and not _is_claimed(now)) or _uuids(known) != _uuids(now)
