"""Commands that end jobs, submitted or not: with their grace, or at once."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

from rackwise import Allocation, Client, RackwiseError, UnavailableError
from rackwise.v1.execute_pb2 import SignalExecutionRequest
from rackwise.v1.scheduler_pb2 import ForceReleaseRequest
from rackwise.v1.submission_pb2 import JOB_STATE_RUNNING, ListJobsResponse, StopSubmissionResponse
from rackwise_cli.connection import Connected
from rackwise_cli.launch.holding import give_back
from rackwise_cli.options.shared import Grace, Output, Reason, Tenant
from rackwise_cli.output import Format, show, warn
from rackwise_cli.submitted import Submitted, find_any, job_of
from rackwise_cli.syntax import Argument, Option, command
from rackwise_cli.text import job_text
from rackwise_cli.text.allocation_text import show_allocation

Names = Annotated[
    list[str], Argument(metavar="JOB", help="A submission, NAME.INDEX, a job's id, TENANT/ID, or an allocation's id.")
]
Finish = Callable[[], None]

_GRACE_SECONDS = 10.0
_POLL_SECONDS = 0.1


@command()
def stop(
    client: Connected, names: Names, grace: Grace = None, tenant: Tenant = "", output: Output = Format.TABLE
) -> None:
    """Stop jobs, give them their grace, and wait until they have gone.

    Example: rackwise stop train --grace 1m
    Example: rackwise stop sweep.7 web
    """

    def begin(name: str) -> Finish:
        found = find_any(client, name, tenant)
        if isinstance(found, Allocation) and found.HasField("attempt") and not found.HasField("stop_time"):
            found = job_of(client, found)
        if isinstance(found, Allocation):
            return partial(_see_out, client, found, output, is_running=_signal(client, found, grace))
        _stop(client, found, grace)
        return partial(_see_end, client, found, output)

    _for_each(names, begin)


@command()
def release(
    client: Connected,
    names: Names,
    tenant: Tenant = "",
    force: Annotated[bool, Option("--force", help="Do not wait for the node to reset the GPUs.")] = False,
    final: Annotated[bool, Option("--final", help="Do not queue it again, even if it is being evicted.")] = False,
    reason: Reason = "",
    output: Output = Format.TABLE,
) -> None:
    """Give jobs' GPUs back at once, or take them out of the queue. Example: rackwise release train"""

    def begin(name: str) -> Finish:
        found = find_any(client, name, tenant, prefer_own=False)
        if isinstance(found, Submitted):
            if force:
                _force_attempts(client, found, reason)
            _stop(client, found, 0)
            return partial(_show, client, found, output)
        if final and found.HasField("attempt") and not found.HasField("stop_time"):
            _stop(client, job_of(client, found), 0)
        if not force:
            released = client.release(found, final=final) or found
        elif found.id == name:
            released = client.force_release(found, reason=reason)
        else:
            # By its job, so that the scheduler can refuse a name that several allocations have.
            request = ForceReleaseRequest(tenant=found.job.tenant, job_id=found.job.id, reason=reason)
            released = client.call(request).allocation
        return partial(show_allocation, output, released)

    _for_each(names, begin)


def _for_each(names: Sequence[str], begin: Callable[[str], Finish]) -> None:
    """All are told before any is waited for, so their graces run together. One that fails spares none of the rest."""
    finishes, failures = list[Finish](), list[RackwiseError]()
    for name in dict.fromkeys(names):
        try:
            finishes.append(begin(name))
        except RackwiseError as error:
            failures.append(error)
    for finish in finishes:
        try:
            finish()
        except RackwiseError as error:
            failures.append(error)
    if failures:
        raise ExceptionGroup("some names failed", failures)


def _stop(client: Client, found: Submitted, grace_seconds: float | None) -> None:
    client.stop_submission(found.submission, index=found.index if found.is_part else None, grace=grace_seconds)


def _force_attempts(client: Client, found: Submitted, reason: str) -> None:
    """The last attempt of an ended job may still be booked, on a node that cannot reset it."""
    if found.index is None:
        jobs = list(client.list_jobs(found.submission, states=[JOB_STATE_RUNNING]))
    else:
        jobs = [found.job(client)]
    for job in jobs:
        if job.history and not (last := client.get_allocation(job.history[-1].allocation_id)).HasField("end_time"):
            client.force_release(last, reason=reason)


def _see_end(client: Client, found: Submitted, output: Format) -> None:
    if found.index is None:
        client.wait_submission(found.submission)
    elif (job := deque(found.changes(client), maxlen=1).pop()).history:
        give_back(client, job.history[-1].allocation_id)
    _show(client, found, output)


def _show(client: Client, found: Submitted, output: Format) -> None:
    """For one job, the JSON is that of its allocation, as for a job that was not submitted."""
    if found.index is None:
        now = client.get_submission(found.submission)
        show(output, StopSubmissionResponse(submission=now), job_text.summary(now))
        return
    job = found.job(client)
    if output is Format.JSON and (last := job.allocation_id or (job.history[-1].allocation_id if job.history else "")):
        show_allocation(output, client.get_allocation(last))
    else:
        show(output, ListJobsResponse(jobs=[job]), job_text.outcome(job))


def _signal(client: Client, allocation: Allocation, grace_seconds: float | None) -> bool:
    """Tells a plain allocation's executions to stop, and says whether it had any."""
    if not allocation.shards or allocation.HasField("end_time") or allocation.HasField("attempt"):
        return False
    if grace_seconds is None:
        grace_seconds = allocation.job.grace.ToTimedelta().total_seconds() or _GRACE_SECONDS
    request = SignalExecutionRequest(allocation_id=allocation.id)
    request.grace.FromMilliseconds(round(grace_seconds * 1000))
    return _reaches_any(client, request)


def _see_out(client: Client, allocation: Allocation, output: Format, *, is_running: bool) -> None:
    while is_running:
        time.sleep(_POLL_SECONDS)
        is_running = _reaches_any(client, SignalExecutionRequest(allocation_id=allocation.id, validate_only=True))
    show_allocation(output, give_back(client, allocation) or allocation)


def _reaches_any(client: Client, request: SignalExecutionRequest) -> bool:
    try:
        return bool(client.call(request).signalled)
    except UnavailableError as error:
        if error.reason != "NODE_NOT_CONNECTED":
            raise
        warn(f"it gets no grace, since {error.message}")
    return False
