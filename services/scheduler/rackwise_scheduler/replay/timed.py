"""Runs a trace on its own clock, with a queue and departures, and no server."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rackwise_scheduler.admission import NEVER, Admission, Holder, Owner, PendingJob, use_of
from rackwise_scheduler.planner import DEFAULT_POOL, JobDemand, Placement
from rackwise_scheduler.replay.packing import Setting

_NS_PER_SECOND = 10**9
DEFAULT_HALF_LIFE_SECONDS = 86_400


@dataclass(frozen=True, slots=True)
class TimedJob:
    """One job of a trace: what it asks, when it comes and how long it runs."""

    name: str
    tenant: str
    demand: JobDemand
    submit_seconds: int
    run_seconds: int
    max_seconds: int | None  # What it would give as its max_duration.


@dataclass(frozen=True, slots=True)
class Run:
    """When and where a job of a trace ran."""

    job: TimedJob
    start_seconds: int
    placements: tuple[Placement, ...]

    @property
    def seconds(self) -> int:
        return self.job.run_seconds if self.job.max_seconds is None else min(self.job.run_seconds, self.job.max_seconds)

    @property
    def wait_seconds(self) -> int:
        return self.start_seconds - self.job.submit_seconds

    @property
    def gpu_milli(self) -> int:
        return use_of(self.placements).gpu_milli


def replay_in_time(
    setting: Setting,
    jobs: Sequence[TimedJob],
    *,
    first_come: bool = False,
    half_life_seconds: float = DEFAULT_HALF_LIFE_SECONDS,
    on_settled: Callable[[], None] = lambda: None,
) -> list[Run | None]:
    """For each job, its run, or None if it could never fit. `first_come` lets nothing pass the oldest job."""
    admission = Admission(setting.planner(), int(half_life_seconds * _NS_PER_SECOND), 0)
    in_order: deque[PendingJob] = deque()
    starts: Callable[[int], Iterator[tuple[PendingJob, tuple[Placement, ...]]]]

    def oldest_first(now_ns: int) -> Iterator[tuple[PendingJob, tuple[Placement, ...]]]:
        while in_order and (outcome := admission.judge(in_order[0], now_ns)).admitted:
            yield in_order.popleft(), outcome.attempt.placements

    def by_the_queue(now_ns: int) -> Iterator[tuple[PendingJob, tuple[Placement, ...]]]:
        for pending, outcome in admission.tries(now_ns):
            if outcome.admitted:
                admission.dequeue(pending.id)
                yield pending, outcome.attempt.placements
        if admission.queue:
            admission.nominate(now_ns)

    join, starts = (in_order.append, oldest_first) if first_come else (admission.enqueue, by_the_queue)
    arrivals = deque(sorted(range(len(jobs)), key=lambda index: jobs[index].submit_seconds))
    departures: list[tuple[int, str]] = []
    runs: list[Run | None] = [None] * len(jobs)
    while arrivals or departures:
        now = min(jobs[arrivals[0]].submit_seconds if arrivals else NEVER, departures[0][0] if departures else NEVER)
        now_ns = now * _NS_PER_SECOND
        while departures and departures[0][0] == now:
            admission.replace_holder(heapq.heappop(departures)[1], None, now_ns)
        while arrivals and jobs[arrivals[0]].submit_seconds == now:
            pending = _pending_job(str(arrivals[0]), jobs[arrivals.popleft()])
            admission.planner.update.note_demand(pending.demand)
            if admission.idle.ever(pending).placements:
                join(pending)
            else:
                on_settled()
        for pending, placements in starts(now_ns):
            run = runs[int(pending.id)] = Run(jobs[int(pending.id)], now, placements)
            admission.replace_holder(pending.id, _holder(pending, placements, now_ns), now_ns)
            heapq.heappush(departures, (now + run.seconds, pending.id))
            on_settled()
    return runs


def _pending_job(key: str, job: TimedJob) -> PendingJob:
    longest_ns = NEVER if job.max_seconds is None else job.max_seconds * _NS_PER_SECOND
    owner = Owner(job.tenant, pool=job.demand.shard.pool or DEFAULT_POOL)
    return PendingJob(key, owner, job.demand, longest_ns, queued_at_ns=job.submit_seconds * _NS_PER_SECOND)


def _holder(job: PendingJob, placements: tuple[Placement, ...], now_ns: int) -> Holder:
    return Holder(job.id, job.owner, placements, use_of(placements), now_ns, min(now_ns + job.longest_ns, NEVER))
