"""The command that prints what a job has printed."""

import time
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

from rackwise import Allocation, Client, FailedPreconditionError, InvalidArgumentError, JobRecord, Submission
from rackwise.errors import missing
from rackwise.facts.names import quoted
from rackwise.facts.workloads import MAIN_EXECUTION
from rackwise.v1 import submission_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.launch.holding import say
from rackwise_cli.launch.printing import show_output
from rackwise_cli.launch.signals import Aside, each_aside
from rackwise_cli.options.shared import Tenant
from rackwise_cli.submitted import Submitted, find_any
from rackwise_cli.syntax import Argument, Option, command
from rackwise_cli.text import job_text

MOST_FOLLOWED = 64
"""Of one array or service at once, since each takes one of the streams that a caller may have open."""

_LOOK_SECONDS = 0.5
_OVERLAP = timedelta(seconds=10)  # Longer than a listing takes, so a job that ends during one is in the next.


@command()
def logs(
    client: Connected,
    name: Annotated[str, Argument(metavar="JOB", help="A job's id, NAME.INDEX, TENANT/ID, or an allocation's id.")],
    follow: Annotated[bool, Option("--follow", "-f", help="Wait for its start, and go on until it ends.")] = False,
    attempt: Annotated[int | None, Option(min=1, help="An earlier attempt, from 1. [default: the newest]")] = None,
    execution: Annotated[
        str, Option(metavar="ID", help="The id that `exec --detach` printed. [default: the job's own, or the newest]")
    ] = "",
    tenant: Tenant = "",
) -> None:
    """Print a job's output, while it runs or after it has ended.

    For a whole array or service, each line begins with its job.

    Example: rackwise logs train -f
    Example: rackwise logs sweep.7 --attempt 1
    """
    found = find_any(client, name, tenant)
    if isinstance(found, Allocation):
        if attempt:
            raise InvalidArgumentError("--attempt is for the name of a submitted job")
        show_output(client, found, execution, follow=follow)
    elif found.index is None:
        if attempt or execution:
            raise InvalidArgumentError(f"--attempt and --execution are for one job; name it as {name}.INDEX")
        (_follow_all if follow else _show_all)(client, found.submission)
    elif follow and not (attempt or execution):
        _follow(client, found)
    else:
        _show(client, _chosen(found.job(client), attempt), follow=follow, execution=execution)


def _chosen(job: JobRecord, number: int | None) -> pb.Attempt | None:
    recorded = job_text.attempt_numbers(job)
    if number is None:
        if not (last := _last_started(job)):
            say(f"{job.id} has not started: {job.message}")
        return last
    if number in recorded:
        return recorded[number]
    if number == job.attempts:
        raise FailedPreconditionError(f"attempt {number} of {quoted(job.id)} has not started: {job.message}")
    known = f"attempts {min(recorded)} to {max(recorded)}" if recorded else "no attempt"
    raise missing("attempt", f"there is no attempt {number} of {quoted(job.id)}, whose record has {known}")


def _last_started(job: JobRecord) -> pb.Attempt | None:
    return next((each for each in reversed(job.history) if each.HasField("start_time")), None)


def _show(client: Client, attempt: pb.Attempt | None, *, follow: bool, execution: str = "", label: str = "") -> None:
    if attempt is None:
        return
    if attempt.HasField("start_time"):
        allocation = Aside(partial(client.get_allocation, attempt.allocation_id)).result()
        has_receipts = show_output(client, allocation, execution or MAIN_EXECUTION, follow=follow, label=label)
        if has_receipts or not attempt.HasField("end_time"):
            return
    say(f"{label or 'it'} ended: {job_text.ending(attempt)}")


def _follow(client: Client, found: Submitted) -> None:
    """From its newest attempt on."""
    shown, is_told = -1, False
    for job in each_aside(found.changes(client)):
        recorded = job_text.attempt_numbers(job)
        shown = max(recorded, default=1) - 1 if shown < 0 else shown
        for number in [each for each in recorded if each > shown]:
            if number > 1:
                say(f"attempt {number} of {job.id}")
            _show(client, recorded[number], follow=True)
            shown, is_told = number, False
        if job.state == pb.JOB_STATE_WAITING and not is_told:
            say(f"{job.id} has not started{' again' * bool(recorded)}: {job.message}")
            is_told = True
        elif job.state == pb.JOB_STATE_CANCELLED and not recorded:
            say(job_text.outcome(job))


def _started(client: Client, submission: Submission, since: datetime | None = None) -> list[JobRecord]:
    """Of a live service only the present replicas, unless a time is given."""
    is_serving = submission.HasField("service") and not submission.stopping and since is None
    states = [pb.JOB_STATE_WAITING, pb.JOB_STATE_RUNNING] if is_serving else []
    jobs = []
    for job in client.list_jobs(submission, states=states, since=since):
        if job.index >= submission.next_index:  # The rest of an array is only a number.
            break
        jobs += [job] * bool(_last_started(job))
    return jobs


def _show_all(client: Client, submission: Submission) -> None:
    if not (jobs := _started(client, submission)):
        say(f"no job of {submission.job.id} has started")
    for job in jobs:
        _show(client, _last_started(job), follow=False, label=job.id)


def _follow_all(client: Client, submission: Submission) -> None:
    followers, since, began = _Followers(client), None, datetime.now(UTC)
    while True:
        now = client.get_submission(submission)
        jobs = _started(client, now, since)
        for job in jobs:
            followers.take(job, with_earlier=since is not None)
        if not (jobs or since):
            say(f"no job of {now.job.id} has started")
        if now.HasField("end_time"):
            return followers.finish()
        ends = [job.end_time.ToDatetime(UTC) - _OVERLAP for job in jobs]
        since = max([since or (began if now.HasField("service") else now.create_time.ToDatetime(UTC)), *ends])
        followers.raise_failure()
        time.sleep(_LOOK_SECONDS)


class _Followers:
    """Shows each attempt of many jobs once: an ended one at once, and a running one in a thread of its own."""

    def __init__(self, client: Client) -> None:
        self._client, self._shown, self._is_told = client, set[str](), False
        self._running: list[Aside[None]] = []

    def take(self, job: JobRecord, *, with_earlier: bool) -> None:
        if not with_earlier:
            self._shown.update(each.allocation_id for each in job.history[:-1])
        for attempt in (each for each in job.history if each.allocation_id not in self._shown):
            is_running = not attempt.HasField("end_time")
            if is_running and len(self._running) >= MOST_FOLLOWED:
                if not self._is_told:
                    say(f"only {MOST_FOLLOWED} jobs are followed at once; the others are shown as these end")
                self._is_told = True
                return
            self._shown.add(attempt.allocation_id)
            showing = partial(_show, self._client, attempt, follow=is_running, label=job.id)
            if is_running:
                self._running.append(Aside(showing))
            else:
                showing()

    def raise_failure(self) -> None:
        for each in [each for each in self._running if each.is_over]:
            self._running.remove(each)
            each.result()

    def finish(self) -> None:
        for each in self._running:
            each.result()
