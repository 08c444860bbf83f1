"""What the list of jobs says of one allocation or submission."""

from typing import NamedTuple, cast

from rackwise.facts.names import clipped
from rackwise.shard_watts import own_watts
from rackwise.v1 import job_search_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_EVICTING, ALLOCATION_STATE_PENDING, Allocation
from rackwise.v1.submission_pb2 import JOB_STATE_WAITING, Submission
from rackwise_scheduler.api.job_lists import why_unqueued, why_unstarted
from rackwise_scheduler.spec.job_status import allocation_facts, allocation_status
from rackwise_scheduler.state.lifecycle import is_holding
from rackwise_scheduler.state.state import State

_NODES_NAMED = 3


class Entry(NamedTuple):
    """A summary, and its jobs in the queue, which only the decider can explain."""

    summary: pb.JobSummary
    queued: list[Allocation]


def entry_of(state: State, stored: Allocation | Submission) -> Entry:
    entry = _of_allocation(stored) if isinstance(stored, Allocation) else _of_submission(state, stored)
    job = entry.summary.job
    job.ClearField("annotations")
    for each in (job, *job.requests):
        each.ClearField("uuids")
    return entry


def _of_allocation(allocation: Allocation) -> Entry:
    summary = pb.JobSummary(
        id=allocation.id,
        kind=pb.JOB_KIND_ALLOCATION,
        job=allocation.job,
        status=allocation_status(allocation),
        end_time=allocation.stop_time if allocation.HasField("stop_time") else None,
        message=allocation.end_message,
        end_reason=allocation.end_reason,
        ended_by=allocation.ended_by,
    )
    summary.submit_time.FromNanoseconds(allocation_facts(allocation).submit_ns)
    _add_placement(summary, allocation)
    return Entry(summary, [allocation] * (allocation.state == ALLOCATION_STATE_PENDING))


def _of_submission(state: State, stored: Submission) -> Entry:
    shown, has_ended = state.submissions.shown(stored), stored.HasField("end_time")
    kind = pb.JOB_KIND_ARRAY if shown.HasField("array") else pb.JOB_KIND_SINGLE
    summary = pb.JobSummary(
        id=shown.id,
        kind=pb.JOB_KIND_SERVICE if shown.HasField("service") else kind,
        job=shown.job,
        status=cast("pb.JobStatus.ValueType", shown.state),
        stopping=shown.stopping and not has_ended,
        submit_time=shown.create_time,
        end_time=shown.end_time if has_ended else None,
        counts=shown.counts,
        replicas=shown.service.replicas,
        exit_status=shown.exit_status if shown.HasField("exit_status") else None,
        message=shown.message,
        program=shown.program,
    )
    queued = []
    for job in state.submissions.jobs_of(shown.id):
        if job.state != JOB_STATE_WAITING and summary.kind != pb.JOB_KIND_SINGLE:
            if not summary.simulated and (running := state.submissions.allocation_of(job)):
                summary.simulated = _is_simulated(running)
            continue
        if (allocation := state.submissions.allocation_of(job)) is None:
            if shown.state == JOB_STATE_WAITING and not summary.message:
                summary.message = clipped(why_unqueued(state, shown, job))
        elif allocation.state == ALLOCATION_STATE_PENDING:
            queued.append(allocation)
        elif summary.kind == pb.JOB_KIND_SINGLE:
            _add_placement(summary, allocation)
            preparing = why_unstarted(state, allocation) if job.state == JOB_STATE_WAITING else ""
            summary.message = summary.message or allocation.end_message or preparing
    return Entry(summary, queued)


def _add_placement(summary: pb.JobSummary, allocation: Allocation) -> None:
    summary.nodes.extend(shard.node for shard in allocation.shards[:_NODES_NAMED])
    summary.simulated = _is_simulated(allocation)
    summary.stopping |= allocation.state == ALLOCATION_STATE_EVICTING
    if device := next((device for shard in allocation.shards for device in shard.devices), None):
        summary.device.CopyFrom(device)
    if is_holding(allocation):
        summary.power_watts, summary.alerts = sum(map(own_watts, allocation.shards)), len(allocation.alerts)


def _is_simulated(allocation: Allocation) -> bool:
    return any(shard.simulated for shard in allocation.shards)
