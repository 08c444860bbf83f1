"""Pure rules: the status of an entry in the list of jobs, and the facts by which it is found."""

from typing import NamedTuple

from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import job_search_pb2 as pb
from rackwise.v1.job_pb2 import Job
from rackwise.v1.submission_pb2 import Submission

_STATUS_AFTER = {
    states.END_REASON_RELEASED: pb.JOB_STATUS_RELEASED,
    states.END_REASON_HARDWARE_FAILED: pb.JOB_STATUS_FAILED,
    states.END_REASON_GPU_FAULT: pb.JOB_STATUS_FAILED,
    states.END_REASON_ATTESTATION_FAILED: pb.JOB_STATUS_FAILED,
    states.END_REASON_OVER_SHARE: pb.JOB_STATUS_FAILED,
    states.END_REASON_LEASE_EXPIRED: pb.JOB_STATUS_FAILED,
}


class SearchFacts(NamedTuple):
    """The columns that allocations and submissions share."""

    status: int
    """0 for an attempt, which is not listed. A live submission's is waiting, since only its jobs say that it runs."""
    submit_ns: int
    pool: str
    gpus: int


def allocation_status(allocation: states.Allocation) -> "pb.JobStatus.ValueType":
    if allocation.state == states.ALLOCATION_STATE_PENDING:
        return pb.JOB_STATUS_WAITING
    if allocation.state < states.ALLOCATION_STATE_RELEASING:
        return pb.JOB_STATUS_RUNNING
    return _STATUS_AFTER.get(allocation.end_reason, pb.JOB_STATUS_CANCELLED)


def allocation_facts(allocation: states.Allocation) -> SearchFacts:
    status = 0 if allocation.HasField("attempt") else allocation_status(allocation)
    asked = allocation.queue_time if allocation.HasField("queue_time") else allocation.grant_time
    return SearchFacts(status, asked.seconds * 10**9 + asked.nanos, allocation.job.pool, _gpus(allocation.job))


def submission_facts(submission: Submission) -> SearchFacts:
    status = submission.state if submission.HasField("end_time") else pb.JOB_STATUS_WAITING
    return SearchFacts(status, submission.create_time.ToNanoseconds(), submission.job.pool, _gpus(submission.job))


def _gpus(job: Job) -> int:
    return (job.gpus or sum(each.count for each in job.requests)) * (job.nodes or 1)
