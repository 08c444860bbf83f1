"""Each attempt of a submitted job starts at most once, and its outcome is stored before anything follows from it."""

from collections import defaultdict

from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import submission_pb2 as pb


def wrong_attempts(history):
    walk = _Walk()
    for change in history.of_scheduler():
        if hasattr(change, "submission"):
            subject, problems = change.submission.job.id, walk.submission(change.submission)
        elif hasattr(change, "job_record"):
            subject, problems = change.job_record.id, walk.job(change.job_record)
        elif hasattr(change, "allocation") and change.allocation.HasField("attempt"):
            subject, problems = f"{change.allocation.job.id} ({change.allocation.id})", walk.attempt(change.allocation)
        else:
            continue
        yield from (f"revision {change.event.revision}: {subject} {problem}" for problem in problems)


def _size(submission):
    return submission.array.last - submission.array.first + 1


def _has_succeeded(allocation):
    ends = [(shard.run.state, shard.run.cause, shard.run.exit_status) for shard in allocation.shards]
    return set(ends) == {(states.RUN_STATE_ENDED, states.END_CAUSE_EXITED, 0)}


class _Walk:
    def __init__(self):
        self._submissions, self._allocations = {}, {}
        self._jobs, self._attempts = defaultdict(dict), defaultdict(list)

    def submission(self, submission):
        before, self._submissions[submission.id] = self._submissions.get(submission.id), submission
        if before is not None and before.HasField("end_time"):
            yield "changes after its end"
        if not submission.HasField("end_time"):
            return
        jobs, counts = self._jobs[submission.id].values(), submission.counts
        if not all(job.HasField("end_time") for job in jobs):
            yield "ends while one of its jobs is live"
        if submission.HasField("service"):
            return
        succeeded = sum(job.state == pb.JOB_STATE_SUCCEEDED for job in jobs)
        if (counts.succeeded, counts.succeeded + counts.failed + counts.cancelled) != (succeeded, _size(submission)):
            yield "ends with counts that are not those of its jobs"
        if (submission.state == pb.JOB_STATE_SUCCEEDED) != (succeeded == _size(submission)):
            yield f"ends as {pb.JobState.Name(submission.state)}, with {succeeded} of {_size(submission)} succeeded"

    def job(self, job):
        jobs, submission = self._jobs[job.submission_id], self._submissions[job.submission_id]
        before, jobs[job.index] = jobs.get(job.index), job
        last = [self._allocations[key] for key in self._attempts[job.submission_id, job.index][-1:]]
        if before is not None and before.HasField("end_time"):
            yield "changes after its end"
        if job.state == pb.JOB_STATE_SUCCEEDED and not any(map(_has_succeeded, last)):
            yield "succeeds, though not every shard of its last attempt exited with 0"
        if not submission.HasField("service"):
            if job.HasField("end_time") and job.state != pb.JOB_STATE_SUCCEEDED and any(map(_has_succeeded, last)):
                yield "does not succeed, though its last attempt did"
            if job.failures > submission.retries:
                yield f"is retried {job.failures} times, of {submission.retries}"

    def attempt(self, allocation):
        before, self._allocations[allocation.id] = self._allocations.get(allocation.id), allocation
        terms, runs = allocation.attempt, [shard.run for shard in allocation.shards]
        is_active = allocation.state == states.ALLOCATION_STATE_ACTIVE
        if before is None:
            yield from self._too_early(terms)
            self._attempts[terms.submission_id, terms.index].append(allocation.id)
        elif before.attempt.HasField("start"):
            if before.attempt.start != terms.start:
                yield "is started a second time"
        elif terms.HasField("start") and not (is_active and all(run.state for run in runs)):
            yield "is started before every shard is prepared, or after its end"
        if not terms.HasField("start") and any(run.state == states.RUN_STATE_STARTED for run in runs):
            yield "runs, though no start is stored"
        for old, new in zip(before.shards if before else (), runs, strict=False):
            if new.state < old.run.state or (old.run.state == states.RUN_STATE_ENDED and new != old.run):
                yield f"takes back what {old.node} has reported"

    def _too_early(self, terms):
        submission, jobs = self._submissions[terms.submission_id], self._jobs[terms.submission_id]
        earlier, job = self._attempts[terms.submission_id, terms.index], jobs[terms.index]
        if terms.number != len(earlier) + 1:
            yield f"is attempt {terms.number}, after {len(earlier)} others"
        if job.HasField("end_time"):
            yield "is an attempt of a job that has ended"
        if earlier and not any(each.allocation_id == earlier[-1] and each.HasField("end_time") for each in job.history):
            yield f"is queued before the outcome of {earlier[-1]} is stored"
        if earlier and not submission.HasField("service") and _has_succeeded(self._allocations[earlier[-1]]):
            yield "runs a job again that has succeeded"
        if (most := submission.array.most_at_once) and sum(bool(each.allocation_id) for each in jobs.values()) >= most:
            yield f"is one more than the {most} that may run at once"
        for dependency in submission.after:
            other = self._submissions[dependency.submission_id]
            if not other.HasField("end_time") or not (
                dependency.after_any_end or other.state == pb.JOB_STATE_SUCCEEDED
            ):
                yield f"passes its dependency on {other.job.id} early"
