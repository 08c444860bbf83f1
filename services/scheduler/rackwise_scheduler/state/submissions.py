"""The live submissions and their jobs, and which of them something has happened to."""

import asyncio
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from typing import TypeVar

from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.allocation_pb2 import (
    ALLOCATION_STATE_PENDING,
    ALLOCATION_STATE_RELEASED,
    Allocation,
    AttemptTerms,
    RunState,
    Shard,
)
from rackwise_scheduler.spec.drain_terms import Drain
from rackwise_scheduler.spec.submission_terms import unmade
from rackwise_scheduler.state.allocations import Allocations
from rackwise_scheduler.state.records import Records
from rackwise_scheduler.store.submissions import SubmissionArchive
from rackwise_scheduler.store.tables import Store, job_key

K = TypeVar("K")

MOST_QUEUED = 8
"""An array has no more attempts than this in the queue. The rest of it is only a number."""


def places_of(submission: pb.Submission) -> int:
    """How much of the queue it may take."""
    if submission.HasField("service"):
        return max(submission.service.replicas, 1)
    array = submission.array
    return min(array.last - array.first + 1, array.most_at_once or MOST_QUEUED, MOST_QUEUED)


def key_of_attempt(attempt: AttemptTerms) -> str:
    return job_key(attempt.submission_id, attempt.index)


class Submissions:
    """Finds live submissions and jobs. It follows the store, so a commit that is taken back leaves it right."""

    def __init__(self, store: Store, allocations: Allocations) -> None:
        self.all, self.jobs = Records(store.journal, store.submissions), Records(store.journal, store.jobs)
        self.changed_submissions: OrderedDict[str, None] = OrderedDict()
        self.changed_jobs: OrderedDict[str, None] = OrderedDict()
        """Both are in order of age, and are emptied by the controller."""
        self.places = 0
        self.places_of_tenant: Counter[str] = Counter()
        self.queued: Counter[str] = Counter()
        """By submission, how many of its attempts are pending."""
        self.draining: dict[str, Drain] = {}
        """By allocation, the replicas that a drain waits for."""
        self._allocations = allocations
        self._id_of_name: dict[tuple[str, str], str] = {}
        self._keys_of: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._dependents: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._states: Counter[tuple[str, int]] = Counter()
        self._runs: dict[str, Counter[int]] = {}
        self._next_changes: dict[str, asyncio.Event] = {}
        gone = (job.allocation_id for job in self.jobs.latest.values() if job.allocation_id not in allocations.latest)
        self._released = {
            each.id: each for each in SubmissionArchive(store.journal.database).released(filter(None, gone))
        }
        self.all.observe(self._apply_submission)
        self.jobs.observe(self._apply_job)
        allocations.observe(self._apply_allocation)
        allocations.observe_shards(self._apply_shard)
        allocations.observe_commits(self._note_release, from_now=True)
        self.all.observe_commits(lambda _, submission: self._wake_watchers(submission.id))
        self.jobs.observe_commits(self._note_job)

    def named(self, tenant: str, name: str) -> pb.Submission | None:
        return self.all.latest.get(self._id_of_name.get((tenant, name), ""))

    def jobs_of(self, submission_id: str) -> list[pb.JobRecord]:
        return [self.jobs.latest[key] for key in self._keys_of.get(submission_id, ())]

    def live_count(self, submission_id: str) -> int:
        return len(self._keys_of.get(submission_id, ()))

    def count(self, submission_id: str, state: "pb.JobState.ValueType") -> int:
        """Of its live jobs."""
        return self._states[submission_id, state]

    def workloads_in_use(self) -> set[str]:
        return {each.workload_id for records in (self.all, self.jobs) for each in records.latest.values()}

    def dependents_of(self, submission_id: str) -> Iterator[pb.Submission]:
        return (self.all.latest[key] for key in list(self._dependents.get(submission_id, ())))

    def allocation_of(self, job: pb.JobRecord) -> Allocation | None:
        """As stored. None too in the moment before its release is durable."""
        return self._allocations.latest.stored.get(job.allocation_id) or self._released.get(job.allocation_id)

    def all_reached(self, allocation: Allocation, state: "RunState.ValueType") -> bool:
        """Whether every shard's workload has come this far. It costs the same in a job of any size."""
        counts = self._runs.get(allocation.id, Counter())
        return 0 < len(allocation.shards) == sum(count for reached, count in counts.items() if reached >= state)

    def shown(self, submission: pb.Submission) -> pb.Submission:
        """With its live jobs counted."""
        if submission.HasField("end_time"):
            return submission
        shown, states = pb.Submission(), self._states
        shown.CopyFrom(submission)
        shown.counts.running = states[submission.id, pb.JOB_STATE_RUNNING]
        shown.counts.waiting = states[submission.id, pb.JOB_STATE_WAITING]
        shown.counts.waiting += 0 if submission.stopping else len(unmade(submission))
        if submission.HasField("service"):
            shown.counts.ready = sum(job.ready for job in self.jobs_of(submission.id))
        shown.state = pb.JOB_STATE_RUNNING if shown.counts.running else pb.JOB_STATE_WAITING
        return shown

    def next_change(self, submission_id: str) -> asyncio.Event:
        """For a live one. It is set when the next change to it, or to one of its jobs, is durable."""
        return self._next_changes.setdefault(submission_id, asyncio.Event())

    def note_drain(self, allocation: Allocation, drain: Drain | None) -> None:
        """Says that a drain waits for this replica's replacement, or no longer does."""
        if (allocation.id in self.draining) != (drain is not None):
            self.changed_submissions[allocation.attempt.submission_id] = None
        self.draining.pop(allocation.id, None)
        if drain:
            self.draining[allocation.id] = drain

    def touch(self, allocation: Allocation) -> None:
        if allocation.HasField("attempt"):
            self.changed_jobs[key_of_attempt(allocation.attempt)] = None

    def _apply_submission(self, before: pb.Submission | None, after: pb.Submission | None) -> None:
        if before is not None:
            del self._id_of_name[before.job.tenant, before.job.id]
            self.places -= places_of(before)
            _add(self.places_of_tenant, before.job.tenant, -places_of(before))
            for earlier in before.waits_for:
                _discard(self._dependents, earlier, before.id)
        if after is not None:
            self._id_of_name[after.job.tenant, after.job.id] = after.id
            self.places += places_of(after)
            self.places_of_tenant[after.job.tenant] += places_of(after)
            for earlier in after.waits_for:
                self._dependents[earlier][after.id] = None
            self.changed_submissions[after.id] = None
            if before is not None and (before.stopping, before.waits_for) != (after.stopping, after.waits_for):
                self.changed_jobs.update(self._keys_of.get(after.id, {}))

    def _apply_job(self, before: pb.JobRecord | None, after: pb.JobRecord | None) -> None:
        job = after or before
        assert job is not None
        key = job_key(job.submission_id, job.index)
        if before is not None:
            _add(self._states, (job.submission_id, before.state), -1)
        if after is None:
            _discard(self._keys_of, job.submission_id, key)
        else:
            self._states[job.submission_id, after.state] += 1
            self._keys_of[job.submission_id][key] = self.changed_jobs[key] = None
        self.changed_submissions[job.submission_id] = None

    def _apply_allocation(self, before: Allocation | None, after: Allocation | None) -> None:
        if (allocation := after or before) is None or not allocation.HasField("attempt"):
            return
        submission_id = allocation.attempt.submission_id
        for each, change in ((before, -1), (after, 1)):
            if each is not None and each.state == ALLOCATION_STATE_PENDING:
                _add(self.queued, submission_id, change)
                self.changed_submissions[submission_id] = None
        if after is None:
            del self._runs[allocation.id]
            self.draining.pop(allocation.id, None)
        else:
            self._runs[after.id] = Counter(shard.run.state for shard in self._allocations.latest[after.id].shards)
        self.touch(allocation)

    def _apply_shard(self, allocation: Allocation, before: Shard, after: Shard) -> None:
        if allocation.HasField("attempt") and before.run != after.run:
            self._runs[allocation.id][before.run.state] -= 1
            self._runs[allocation.id][after.run.state] += 1
            self.touch(allocation)

    def _note_release(self, _before: Allocation | None, allocation: Allocation) -> None:
        if allocation.state == ALLOCATION_STATE_RELEASED and allocation.HasField("attempt"):
            job = self.jobs.committed.get(key_of_attempt(allocation.attempt))
            if job is not None and job.allocation_id == allocation.id:
                self._released[allocation.id] = allocation
                self.touch(allocation)

    def _note_job(self, before: pb.JobRecord | None, job: pb.JobRecord) -> None:
        if before is not None and before.allocation_id != job.allocation_id:
            self._released.pop(before.allocation_id, None)
        self._wake_watchers(job.submission_id)

    def _wake_watchers(self, submission_id: str) -> None:
        if change := self._next_changes.pop(submission_id, None):
            change.set()


def _add(counter: Counter[K], key: K, change: int) -> None:
    counter[key] += change
    if not counter[key]:
        del counter[key]


def _discard(sets: dict[str, dict[str, None]], owner: str, key: str) -> None:
    del sets[owner][key]
    if not sets[owner]:
        del sets[owner]
