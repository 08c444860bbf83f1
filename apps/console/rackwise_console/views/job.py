"""One job's page: an allocation, a submission, or one job of an array or a service."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import cast

from rackwise import Allocation, AsyncClient, JobRecord, NotFoundError, Submission, UnavailableError
from rackwise.facts.job_secrets import declared
from rackwise.facts.names import quoted
from rackwise.shard_watts import own_watts
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import job_search_pb2 as pb
from rackwise.v1 import submission_pb2 as submitted
from rackwise.v1.credential_pb2 import ROLE_TENANT_ADMIN, ROLE_TENANT_USER
from rackwise.v1.scheduler_pb2 import ExplainRequest, GetAllocationRequest
from rackwise_console.pages import full_page
from rackwise_console.plain import Json, plain
from rackwise_console.sessions import Session
from rackwise_console.views.jobs import STATUSES, one_of, whole_number

_MOST_SHARDS = 64
_HOLDING = (states.ALLOCATION_STATE_ACTIVE, states.ALLOCATION_STATE_EVICTING)
_MEMBER = ("id", "index", "state", "stopping", "ready", "exit_status", "message", "address", "waiting")
_TERMS = ("array", "after", "retries", "service", "timeout", "version")


async def job(session: Session, query: Mapping[str, str]) -> Json:
    """Its `summary` is the list's own row, so the two cannot differ."""
    client, key = session.client, query.get("name", "")
    index = whole_number("index", query["index"], 2**31 - 1) if query.get("index") else None
    if (summary := await _summary(client, key)) is None:
        # A node's page links to the allocation of an attempt.
        attempt = (await _allocation(client, key) or Allocation()).attempt
        if (summary := await _summary(client, attempt.submission_id)) is None:
            raise NotFoundError(f"there is no job {quoted(key)}")
        index = attempt.index
    if summary.kind == pb.JOB_KIND_ALLOCATION:
        allocation = await _allocation(client, summary.id)
        may = _controls(session, summary, allocation, None)
        return {"summary": plain(summary), "may": may} | await _placed(client, allocation)
    submission = (await client.call(submitted.GetSubmissionRequest(name=summary.id))).submission
    if summary.kind == pb.JOB_KIND_SINGLE or index is not None:
        page = await _one_job(session, summary, submission, None if summary.kind == pb.JOB_KIND_SINGLE else index)
    else:
        page = await _members(session, summary, submission, query)
    return page | {"terms": plain(submission, *_TERMS)}


async def _summary(client: AsyncClient, key: str) -> pb.JobSummary | None:
    return next(iter((await client.call(pb.SearchJobsRequest(id=key))).jobs), None) if key else None


async def _one_job(session: Session, summary: pb.JobSummary, submission: Submission, index: int | None) -> Json:
    client = session.client
    if not (records := (await client.call(submitted.ListJobsRequest(name=summary.id, index=index or 0))).jobs):
        raise NotFoundError(f"{quoted(summary.job.id)} has no job {index or 0}, or its record is no longer kept")
    record = records[0]
    shown_id = record.allocation_id or (record.history[-1].allocation_id if record.history else "")
    allocation = await _allocation(client, shown_id)
    if index is not None:
        summary = _summary_of_member(summary, record, allocation)
    may = _controls(session, summary, allocation, submission)
    if index is not None:  # A job that is not made yet can only be stopped with its array.
        may = [each for each in may if each != "again" and index < submission.next_index]
    numbered = enumerate(record.history, _attempts_made(record) - len(record.history) + 1)
    return await _placed(client, allocation) | {
        "summary": plain(summary),
        "may": may,
        "member": None if index is None else {"index": index, "of": record.name, "address": record.address},
        "attempts": [plain(each) | {"number": number} for number, each in numbered],
        "command": shlex.join(record.command),
        "image": record.image,
    }


def _attempts_made(record: JobRecord) -> int:
    """The record also counts one that still waits in the queue."""
    return record.attempts - (record.allocation_id not in ("", *(each.allocation_id for each in record.history)))


def _member_row(record: JobRecord) -> Json:
    last = plain(record.history[-1]) if record.history else {}
    return plain(record, *_MEMBER) | {"attempts": _attempts_made(record), "last": last}


def _summary_of_member(whole: pb.JobSummary, record: JobRecord, allocation: Allocation | None) -> pb.JobSummary:
    has_ended, is_running = record.HasField("end_time"), record.state == submitted.JOB_STATE_RUNNING
    evicting = allocation if allocation and allocation.state == states.ALLOCATION_STATE_EVICTING else None
    summary = pb.JobSummary(
        id=whole.id,
        kind=pb.JOB_KIND_SINGLE,
        job=whole.job,
        status=cast("pb.JobStatus.ValueType", record.state),
        stopping=record.stopping and not has_ended,
        submit_time=record.submit_time,
        end_time=record.end_time if has_ended else None,
        exit_status=record.exit_status if has_ended and record.HasField("exit_status") else None,
        message=evicting.end_message if evicting else record.message * (record.stopping or not is_running),
        waiting=record.waiting if record.HasField("waiting") else None,
    )
    summary.job.id = record.id
    return summary


async def _members(session: Session, summary: pb.JobSummary, submission: Submission, query: Mapping[str, str]) -> Json:
    is_serving = summary.kind == pb.JOB_KIND_SERVICE and not summary.HasField("end_time")
    choices = {word: [int(status)] for word, status in STATUSES.items() if status != pb.JOB_STATUS_RELEASED}
    choices |= {"all": [], "live": choices["running"] + choices["waiting"]}
    state = query.get("state") or ("live" if is_serving else "all")
    request = submitted.ListJobsRequest(name=summary.id)
    request.states.extend(cast("list[submitted.JobState.ValueType]", one_of("state", state, choices)))
    (records, token), endpoints = await full_page(session.client, request, "jobs", query), []
    if is_serving:
        endpoints = (await session.client.call(submitted.GetEndpointsRequest(name=summary.id))).endpoints
    first = records[0] if records else JobRecord(command=[summary.program])
    return {
        "summary": plain(summary),
        "may": _controls(session, summary, None, submission),
        "members": list(map(_member_row, records)),
        "state": state,
        "next": token,
        "endpoints": list(map(plain, endpoints)),
        "command": shlex.join(first.command),
        "image": first.image,
    }


async def _allocation(client: AsyncClient, key: str) -> Allocation | None:
    """An old attempt's may have been deleted before its job's record."""
    with suppress(NotFoundError):
        found: Allocation | None = (
            (await client.call(GetAllocationRequest(allocation_id=key))).allocation if key else None
        )
        if found and found.state == states.ALLOCATION_STATE_PENDING:
            return cast(Allocation, (await client.call(ExplainRequest(allocation_id=key))).allocation)
        return found
    return None


async def _placed(client: AsyncClient, allocation: Allocation | None) -> Json:
    if allocation is None:
        return {}
    readings, shards = [], len(allocation.shards)
    if allocation.state in _HOLDING:
        with suppress(UnavailableError):  # The page then says that the cards give no readings.
            readings = (await client.call(pb.GetJobReadingsRequest(allocation_id=allocation.id))).readings
    del allocation.shards[_MOST_SHARDS:]
    for shard in allocation.shards:
        shard.power_watts = own_watts(shard)
    allocation.ClearField("allowed_nodes")
    allocation.ClearField("job")
    return {
        "allocation": plain(allocation),
        "shards": shards,
        "readings": {each.device_uuid: plain(each) for each in readings},
    }


def _controls(
    session: Session, summary: pb.JobSummary, allocation: Allocation | None, submission: Submission | None
) -> list[str]:
    """What the scheduler would let this user do now."""
    credential, calls, source = session.credential, session.calls, submission or allocation
    is_named = credential.holder.rpartition("/")[2] == summary.job.user
    is_own = is_named and (bool(credential.tenant) or not (source and source.asked_by_tenant))
    may_end = "Release" in calls and (is_named or credential.role != ROLE_TENANT_USER)
    waits, runs = summary.status == pb.JOB_STATUS_WAITING, summary.status == pb.JOB_STATUS_RUNNING
    is_service, is_going = summary.kind == pb.JOB_KIND_SERVICE, may_end and not summary.stopping
    offered = {
        "leave": is_going and waits and not is_service,
        "stop": is_going and submission is not None and (runs or (waits and is_service)),
        "scale": is_going and is_service and (runs or waits),
        "release": may_end and runs and submission is None,
        "evict": "Evict" in calls and runs and bool(allocation and allocation.state == states.ALLOCATION_STATE_ACTIVE),
        "again": "Submit" in calls and is_own and submission is not None and _needs_no_caller(submission),
        "read": "ReadOutput" in calls and (is_own or credential.role == ROLE_TENANT_ADMIN),
    }
    return [name for name, is_offered in offered.items() if is_offered]


def _needs_no_caller(submission: Submission) -> bool:
    """Its secrets are not kept, and a browser cannot stand in for an attached terminal."""
    return not (declared(submission.job.annotations) or submission.job.HasField("lease"))
