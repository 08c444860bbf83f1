"""The Philly trace's four tenants, each guaranteed a quarter of the fleet, beside hard quotas of a quarter."""

import heapq
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.setting import met, only_option, trace_file
from rackwise.units import format_seconds
from rackwise_scheduler.admission import (
    ANY_MODEL,
    NEVER,
    Admission,
    Holder,
    Owner,
    PendingJob,
    Quota,
    TenantTerms,
    use_of,
)
from rackwise_scheduler.planner import DEFAULT_POOL, WHOLE_MILLI
from rackwise_scheduler.replay.packing import Setting
from rackwise_scheduler.replay.timed import DEFAULT_HALF_LIFE_SECONDS, TimedJob
from rackwise_server.files.trace import read_nodes, read_timed_jobs

NODES, NODE_GPUS, HOUR, SECOND_NS = 72, 8, 3600, 10**9


class Terms(NamedTuple):
    """One way to share the fleet."""

    label: str
    borrows: bool
    checkpoint_seconds: int = NEVER  # An evicted job goes back to its last checkpoint.
    grace_seconds: int = 30  # It uses all of it.


HARD_QUOTAS = Terms("Hard quotas", borrows=False)
GUARANTEES = (
    Terms("Guarantees, with a checkpoint each hour", borrows=True, checkpoint_seconds=HOUR),
    Terms("The same, with no grace", borrows=True, checkpoint_seconds=HOUR, grace_seconds=0),
    Terms("Guarantees, with no checkpoints", borrows=True),
)


class Result(NamedTuple):
    """What one run came to."""

    utilization_percent: float  # Of work that was kept.
    lost_percent: float  # Of the same GPU time.
    days: float
    evictions: int
    waits_seconds: dict[str, list[int]]  # By tenant, all the time that each job spent in the queue.


@dataclass(slots=True)
class _Progress:
    job: TimedJob
    pending: PendingJob
    left_seconds: int
    waits_since: int
    waited_seconds: int = 0
    leaves_at: int = NEVER


class _Run:
    """Plays the trace through admission, with the queue's own preemption."""

    def __init__(self, jobs: Sequence[TimedJob], nodes: int, terms: Terms) -> None:
        self._terms, self._gpus = terms, nodes * NODE_GPUS
        planner = Setting(read_nodes(Path(f"{nodes}x{NODE_GPUS}"))).planner()
        self._admission = admission = Admission(planner, DEFAULT_HALF_LIFE_SECONDS * SECOND_NS, 0)
        tenants = {job.tenant for job in jobs}
        share_milli = self._gpus // len(tenants) * WHOLE_MILLI
        for tenant in tenants:
            admission.policy.tenants[tenant] = TenantTerms(quota=None if terms.borrows else Quota(share_milli))
            admission.set_guarantees(tenant, {DEFAULT_POOL: {ANY_MODEL: share_milli}} if terms.borrows else {})
        self._arrivals = deque(sorted(enumerate(jobs), key=lambda each: each[1].submit_seconds))
        self._departures: list[tuple[int, str]] = []
        self._jobs: dict[str, _Progress] = {}
        self._gpu_seconds, self._evictions = Counter[str](), 0

    def result(self) -> Result:
        first = now = self._arrivals[0][1].submit_seconds
        while self._arrivals or self._departures:
            arrival = self._arrivals[0][1].submit_seconds if self._arrivals else NEVER
            now = min(arrival, self._departures[0][0] if self._departures else NEVER)
            while self._departures and self._departures[0][0] == now:
                self._leave(heapq.heappop(self._departures)[1], now)
            while self._arrivals and self._arrivals[0][1].submit_seconds == now:
                self._arrive(*self._arrivals.popleft())
            self._start_and_evict(now)
            while self._departures and self._jobs[self._departures[0][1]].leaves_at != self._departures[0][0]:
                heapq.heappop(self._departures)
        assert not any(each.left_seconds for each in self._jobs.values()), "a job never finished"
        waits: dict[str, list[int]] = {}
        for each in self._jobs.values():
            waits.setdefault(each.job.tenant, []).append(each.waited_seconds)
        held, kept, offered = self._gpu_seconds["held"], self._gpu_seconds["kept"], self._gpus * (now - first) / 100
        return Result(kept / offered, (held - kept) / offered, (now - first) / 24 / HOUR, self._evictions, waits)

    def _arrive(self, index: int, job: TimedJob) -> None:
        borrows = self._terms.borrows
        owner = Owner(
            job.tenant, preemptible=borrows, grace_ns=self._terms.grace_seconds * SECOND_NS, guaranteed=borrows
        )
        pending = PendingJob(f"{index:06}", owner, job.demand, queued_at_ns=job.submit_seconds * SECOND_NS)
        self._jobs[pending.id] = _Progress(job, pending, job.run_seconds, job.submit_seconds)
        self._admission.planner.update.note_demand(job.demand)
        self._admission.enqueue(pending)

    def _leave(self, key: str, now: int) -> None:
        if (progress := self._jobs[key]).leaves_at != now:
            return
        holder, progress.leaves_at = self._admission.holders.by_id[key], NEVER
        self._admission.replace_holder(key, None, now * SECOND_NS)
        ran = now - holder.granted_at_ns // SECOND_NS
        kept = progress.left_seconds if ran >= progress.left_seconds else ran - ran % self._terms.checkpoint_seconds
        self._gpu_seconds.update(
            held=ran * holder.gpu_milli // WHOLE_MILLI, kept=kept * holder.gpu_milli // WHOLE_MILLI
        )
        progress.left_seconds, progress.waits_since = progress.left_seconds - kept, now
        if progress.left_seconds:
            self._admission.enqueue(progress.pending)

    def _start_and_evict(self, now: int) -> None:
        admission, now_ns = self._admission, now * SECOND_NS
        self._start(now)
        if admission.reconsider_preemptors(now_ns):
            admission.wake()
            self._start(now)
        while job := admission.next_preemptor(now_ns):
            with admission.evicting(found := admission.victims_for(job, now_ns), now_ns) as victims:
                for victim in victims:
                    gone_by_ns = now_ns + victim.owner.grace_ns
                    admission.replace_holder(victim.id, replace(victim, gone_by_ns=gone_by_ns, leaving=True), now_ns)
                    self._leave_by(victim.id, now + self._terms.grace_seconds)
                    self._evictions += 1
            if found.place and not victims:
                admission.wake()
                self._start(now)
        if admission.queue:
            admission.nominate(now_ns)

    def _start(self, now: int) -> None:
        admission, now_ns = self._admission, now * SECOND_NS
        for job, outcome in admission.tries(now_ns):
            if placements := outcome.attempt.placements:
                admission.dequeue(job.id)
                holder = Holder(job.id, job.owner, placements, use_of(placements), now_ns)
                admission.replace_holder(job.id, holder, now_ns)
                progress = self._jobs[job.id]
                progress.waited_seconds += now - progress.waits_since
                self._leave_by(job.id, now + progress.left_seconds)

    def _leave_by(self, key: str, seconds: int) -> None:
        if seconds < self._jobs[key].leaves_at:
            self._jobs[key].leaves_at = seconds
            heapq.heappush(self._departures, (seconds, key))


def play(jobs: Sequence[TimedJob], nodes: int, terms: Terms) -> Result:
    return _Run(jobs, nodes, terms).result()


def _print(terms: Terms, found: Result) -> None:
    print(
        f"{terms.label}: {found.utilization_percent:.1f}% utilisation over {found.days:.0f} days, with "
        f"{found.lost_percent:.1f} points more lost to {found.evictions} evictions."
    )
    for tenant, waits in sorted(found.waits_seconds.items()):
        times = (format_seconds(average(waits)) for average in (median, fmean, max))
        print("  {}, {} jobs: median wait {}, mean {}, longest {}".format(tenant, len(waits), *times))


def main() -> None:
    nodes = only_option(__doc__, "--nodes", NODES)
    jobs = read_timed_jobs(trace_file("philly_4vc.csv"), NODE_GPUS, bounded=False)
    print(f"{len(jobs)} jobs on {nodes} nodes of {NODE_GPUS} GPUs. No job gives a max_duration.")
    with ProcessPoolExecutor(2) as pool:
        runs = {terms: pool.submit(play, jobs, nodes, terms) for terms in (HARD_QUOTAS, *GUARANTEES)}
        _print(HARD_QUOTAS, base := runs[HARD_QUOTAS].result())
        for terms in GUARANTEES:
            _print(terms, found := runs[terms].result())
            waits = found.waits_seconds
            is_no_longer = all(median(waits[each]) <= median(base.waits_seconds[each]) for each in waits)
            print(f"  Target, higher utilisation: {met(found.utilization_percent > base.utilization_percent)}.")
            print(f"  Target, no tenant's median wait is longer: {met(is_no_longer)}.")


if __name__ == "__main__":
    main()
