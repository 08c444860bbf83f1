"""Every change to a submission or to the record of one of its jobs."""

import secrets
from dataclasses import dataclass

from rackwise.facts.names import clipped, quoted
from rackwise.runtime.messages import copy_of
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.allocation_pb2 import EndCause
from rackwise_scheduler.spec.submission_terms import job_id_of, unmade
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import Store

_COUNTED = {pb.JOB_STATE_SUCCEEDED: "succeeded", pb.JOB_STATE_FAILED: "failed", pb.JOB_STATE_CANCELLED: "cancelled"}


@dataclass(frozen=True, slots=True)
class SubmissionWriter:
    """Stores submissions and jobs. What an end means for a dependent is stored with that end, in one transaction."""

    _store: Store
    _state: State

    def new_id(self) -> str:
        """Ids sort by age."""
        return f"s{self._store.journal.next_revision:09x}-{secrets.token_hex(4)}"

    def put(self, submission: pb.Submission, action: str) -> pb.Submission:
        self._store.journal.put(self._store.submissions, submission, action)
        return submission

    def put_job(self, job: pb.JobRecord, action: str) -> pb.JobRecord:
        self._store.journal.put(self._store.jobs, job, action)
        return job

    def make_job(self, submission: pb.Submission, action: str = "submission.advanced") -> pb.JobRecord:
        after, index = copy_of(submission), submission.next_index
        after.next_index += 1
        self.put(after, action)
        return self.put_job(record_of(submission, index), "job.made")

    def end_job(
        self, job: pb.JobRecord, state: "pb.JobState.ValueType", cause: "EndCause.ValueType", message: str
    ) -> None:
        """Takes a copy that it may change."""
        job.state, job.cause, job.message, job.allocation_id, job.ready = state, cause, clipped(message), "", False
        job.ClearField("not_before_time")
        job.ClearField("address")
        job.end_time.FromNanoseconds(self._state.clock.now_ns())
        self.put_job(job, f"job.{_COUNTED[state]}")
        submission = copy_of(self._state.submissions.all.latest[job.submission_id])
        counts, is_lone = submission.counts, job.id == job.name
        setattr(counts, _COUNTED[state], getattr(counts, _COUNTED[state]) + 1)
        if not submission.HasField("service"):
            is_first_failure = state == pb.JOB_STATE_FAILED and counts.failed == 1
            if (is_first_failure or is_lone) and job.HasField("exit_status"):
                submission.exit_status = job.exit_status
            if is_first_failure or (state == pb.JOB_STATE_CANCELLED and not submission.message):
                submission.message = job.message if is_lone else clipped(f"job {quoted(job.id)}: {job.message}")
        self._tell_dependents(self.put(submission, "submission.advanced"))

    def stop(self, submission: pb.Submission, message: str, *, by_dependency: bool = False) -> pb.Submission:
        """Its live jobs are left to their controller."""
        if submission.stopping:
            return submission
        after = copy_of(submission)
        after.stopping, after.cancelled_by_dependency = True, by_dependency
        after.message = after.message if after.counts.failed else clipped(message)
        after.counts.cancelled += len(unmade(after))
        self.put(after, "submission.stopped")
        if not by_dependency:  # Its dependents then hear when its job is cancelled, so a long chain needs no recursion.
            self._tell_dependents(after)
        return after

    def end(self, submission: pb.Submission) -> None:
        """Once it has no live job, and will make none."""
        after, counts = copy_of(submission), submission.counts
        has_succeeded = not (counts.cancelled or submission.HasField("service"))
        after.state = pb.JOB_STATE_SUCCEEDED if has_succeeded else pb.JOB_STATE_CANCELLED
        after.state = pb.JOB_STATE_FAILED if counts.failed else after.state
        after.end_time.FromNanoseconds(self._state.clock.now_ns())
        self._tell_dependents(self.put(after, f"submission.{_COUNTED[after.state]}"))

    def _tell_dependents(self, earlier: pb.Submission) -> None:
        if not (earlier.HasField("end_time") or cannot_succeed(earlier)):
            return
        for dependent in self._state.submissions.dependents_of(earlier.id):
            if dependent.stopping:
                continue
            if why := why_cancelled(dependent, earlier):
                self.stop(dependent, why, by_dependency=True)
            elif earlier.HasField("end_time"):
                after = copy_of(dependent)
                after.waits_for.remove(earlier.id)
                self.put(after, "submission.advanced")


def record_of(submission: pb.Submission, index: int) -> pb.JobRecord:
    """Of a job that has made no attempt."""
    return pb.JobRecord(
        id=job_id_of(submission, index),
        index=index,
        state=pb.JOB_STATE_WAITING,
        attempts=0,
        submission_id=submission.id,
        name=submission.job.id,
        tenant=submission.job.tenant,
        user=submission.job.user,
        submit_time=submission.create_time,
        version=submission.version,
        workload_id=submission.workload_id,
    )


def cannot_succeed(submission: pb.Submission) -> bool:
    return bool(submission.counts.failed or submission.counts.cancelled) and not submission.HasField("service")


def why_cancelled(dependent: pb.Submission, earlier: pb.Submission) -> str:
    """Empty unless the dependent needs a success that can no longer come."""
    needs_success = any(each.submission_id == earlier.id and not each.after_any_end for each in dependent.after)
    if not (needs_success and cannot_succeed(earlier)):
        return ""
    how = "has failed" if earlier.counts.failed else "was cancelled"
    return clipped(f"it depends on {quoted(earlier.job.id)}, which {how}")
