"""Commands that show submitted jobs, and wait for them."""

from collections import deque
from enum import StrEnum
from itertools import islice
from typing import Annotated

from rackwise import Client, InvalidArgumentError
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.job_search_pb2 import JobStatus, SearchJobsRequest
from rackwise_cli.connection import Connected, Server, connect
from rackwise_cli.options.shared import OnlyTenant, OnlyUser, Output, Tenant
from rackwise_cli.output import Format, local_time, print_json, print_table, printable, show, warn
from rackwise_cli.submitted import Submitted, find_submitted
from rackwise_cli.syntax import Argument, Option, command
from rackwise_cli.syntax.values import TIME, Time
from rackwise_cli.text import job_text

_TABLE_ROWS = 200
_NONE_LIVE = "No submitted job waits or runs. --all lists the ended ones, and `rackwise allocations` other work."


class Status(StrEnum):
    """Where a job is in its life."""

    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


@command()
def jobs(
    name: Annotated[str, Argument(metavar="JOB", help="A submission, for all its jobs; or one job, in detail.")] = "",
    status: Annotated[list[Status] | None, Option(help="Only those in this state; repeat it.")] = None,
    search: Annotated[
        str, Option(metavar="WORDS", help="Find any work by part of its name, id or user, newest first.")
    ] = "",
    tenant: OnlyTenant = "",
    user: OnlyUser = "",
    since: Annotated[Time | None, Option(value=TIME, help="Ended ones too, back to this time, such as 2d.")] = None,
    until: Annotated[Time | None, Option(value=TIME, help="Only those submitted before this time.")] = None,
    everything: Annotated[bool, Option("--all", help="Ended ones too.")] = False,
    limit: Annotated[
        int | None,
        Option(min=0, max=2**31, help=f"At most this many; 0 for all. [default: {_TABLE_ROWS}; JSON: 0]"),
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Print the live ones, and then each change, until Ctrl-C.")] = False,
    output: Output = Format.TABLE,
    server: Server = None,
) -> None:
    """List submitted jobs, with what each waits for or how it ended.

    Example: rackwise jobs
    Example: rackwise jobs sweep --status failed
    Example: rackwise jobs sweep.7
    Example: rackwise jobs --search llama --status failed
    """
    if server and (folder := server.state_folder) and str(folder).lower() in list(Status) and not folder.is_dir():
        raise InvalidArgumentError(f"--state names a server's folder; for the jobs in a state, write --status {folder}")
    if watch and (since or until or everything or limit):
        raise InvalidArgumentError("--watch follows changes, so it takes no --since, --until, --all or --limit")
    states = [pb.JobState.Value(f"JOB_STATE_{each.name}") for each in status or (Status if everything else ())]
    if search and (name or watch):
        raise InvalidArgumentError("--search lists what matches now, so it takes no JOB and no --watch")
    with connect(server) as client:
        if search:
            request = SearchJobsRequest(text=search, tenant=tenant, user=user, descending=True)
            request.statuses.extend(JobStatus.Value(f"JOB_STATUS_{each.name}") for each in status or ())
            for field, time in ((request.since_time, since), (request.until_time, until)):
                if time:
                    field.FromDatetime(time.ago())
            _search(client, request, _TABLE_ROWS * (output is Format.TABLE) if limit is None else limit, output)
            return
        found = find_submitted(client, name, tenant) if name else None
        if watch:
            _watch(client, found, tenant, user, states, output)
            return
        if found and found.is_part:
            found.job(client)  # An index that it lacks is an error, and no empty list.
        listing = client.list_jobs(
            found.submission if found else "",
            tenant=tenant,
            user=user,
            states=states,
            since=since.ago() if since else None,
            until=until.ago() if until else None,
            index=found.index if found else None,
        )
        most = _TABLE_ROWS * (output is Format.TABLE) if limit is None else limit
        listed, is_cut = list(islice(listing, most or None)), next(listing, None) is not None
    if output is Format.JSON:
        print_json(pb.ListJobsResponse(jobs=listed), always=["jobs"])
    elif found and found.index is not None and listed:
        print(job_text.describe(listed[0], found.submission))
    else:
        is_filtered = found or states or since or until or user or tenant
        print_table(job_text.COLUMNS, map(job_text.row, listed), "No such jobs." if is_filtered else _NONE_LIVE)
        if found and found.index is None:
            print(job_text.summary(found.submission))
    if is_cut:
        warn(f"these are the oldest {most}; --limit 0 lists all, and --status or --since narrows them")


def _search(client: Client, request: SearchJobsRequest, most: int, output: Format) -> None:
    found = page = client.call(request)
    while page.next_page_token and not 0 < most < len(found.jobs):
        request.page_token = page.next_page_token
        found.jobs.extend((page := client.call(request)).jobs)
    is_cut, found.next_page_token = 0 < most < len(found.jobs), ""
    if is_cut:
        del found.jobs[most:]
    if output is Format.JSON:
        print_json(found, always=["jobs"])
    else:
        print_table(job_text.FOUND_COLUMNS, map(job_text.found_row, found.jobs), "No such jobs.")
    if is_cut:
        warn(f"these are the newest {most}; --limit 0 lists all, and more words narrow them")
    if found.HasField("horizon_time"):
        warn(f"ended jobs from before {local_time(found.horizon_time)} were not searched; --until reaches them")


def _watch(
    client: Client,
    found: Submitted | None,
    tenant: str,
    user: str,
    states: list["pb.JobState.ValueType"],
    output: Format,
) -> None:
    for update in client.watch_jobs(found.submission if found else "", tenant=tenant, user=user, states=states):
        changes = [each for each in update.changes if found is None or found.index in (None, each.job.index)]
        if output is Format.JSON:
            if changes or not update.changes:
                print_json(pb.WatchJobsResponse(position=update.position, changes=changes), one_line=True)
            continue
        for change in changes:
            event, job = change.event, change.job
            when = f"{local_time(event.time)}  {event.action}" if event.revision else "snapshot"
            nodes = ",".join(job.history[-1].nodes) if job.history else ""
            cells = (f"{job.tenant}/{job.id}", job_text.state(job), nodes, job.message or job.address)
            print(printable("  ".join(filter(None, (when, *cells)))), flush=True)


@command()
def wait(
    client: Connected,
    names: Annotated[list[str], Argument(metavar="JOB", help="A submission, or one of its jobs as NAME.INDEX.")],
    tenant: Tenant = "",
    output: Output = Format.TABLE,
) -> None:
    """Wait for submitted jobs to end, and exit as they did.

    The status is 0 if all succeeded, or else the first failure's, or 1 if that had none. Ctrl-C stops no job.

    Example: rackwise wait sweep
    """
    status = 0
    for found in [find_submitted(client, name, tenant) for name in names]:
        ended: pb.JobRecord | pb.Submission
        if found.is_part:
            ended = deque(found.changes(client), maxlen=1).pop()
            show(output, pb.ListJobsResponse(jobs=[ended]), job_text.outcome(ended))
        else:
            ended = client.wait_submission(found.submission)
            show(output, pb.WaitSubmissionResponse(submission=ended), job_text.summary(ended))
        if ended.state != pb.JOB_STATE_SUCCEEDED:
            status = status or ended.exit_status or 1
    raise SystemExit(status)
