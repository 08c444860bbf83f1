"""The command that finds held GPUs which do no work."""

from time import time
from typing import Annotated

from rackwise._sdk.shapes import duration
from rackwise.limits import MAX_PAGE_SIZE
from rackwise.units import format_gpus, format_seconds
from rackwise.v1.idle_pb2 import IdleJob, ListIdleJobsRequest, ListIdleJobsResponse
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import OnlyPool, OnlyTenant, Output
from rackwise_cli.output import Format, print_json, print_table
from rackwise_cli.syntax import Option, command
from rackwise_cli.syntax.values import DURATION


@command()
def idle(
    client: Connected,
    least: Annotated[
        float | None,
        Option("--at-least", value=DURATION, help="Idle for at least this long. By default, the pool's time, or 30m."),
    ] = None,
    tenant: OnlyTenant = "",
    pool: OnlyPool = "",
    output: Output = Format.TABLE,
) -> None:
    """List the jobs whose GPUs do no work, with the GPU-hours that they have wasted.

    `rackwise pools set --idle-after` warns and evicts them.

    Example: rackwise idle --at-least 2h
    """
    request = ListIdleJobsRequest(
        page_size=MAX_PAGE_SIZE, tenant=tenant, pool=pool, least_idle_duration=duration(least)
    )
    found = ListIdleJobsResponse()
    while True:
        page = client.call(request)
        found.jobs.extend(page.jobs)
        found.unknown_jobs, request.page_token = page.unknown_jobs, page.next_page_token
        if not page.next_page_token:
            break
    found.jobs.sort(key=lambda job: -job.wasted_gpu_hours)
    if output is Format.JSON:
        print_json(found, always=["jobs"])
        return
    columns = ("tenant", "job", "user", "pool", "gpus", "idle for", "wasted gpu-hours", "next")
    print_table(columns, map(_row, found.jobs), "No job has been idle for that long.")
    if len(found.jobs) > 1:
        print(f"{sum(job.wasted_gpu_hours for job in found.jobs):.2f} GPU-hours have been wasted in all.")
    if count := found.unknown_jobs:
        print(f"{count} job{' has' if count == 1 else 's have'} a GPU whose use is unknown, and cannot be judged.")


def _row(job: IdleJob) -> tuple[object, ...]:
    amounts = format_gpus(job.gpu_milli), format_seconds(job.idle_duration.ToSeconds()), f"{job.wasted_gpu_hours:.2f}"
    return job.tenant, job.job_id, job.user, job.pool, *amounts, _next(job)


def _next(job: IdleJob) -> str:
    if job.why_left_alone:
        return f"left alone: {job.why_left_alone}"
    if not job.warning.HasField("eviction_time"):
        return "warned" * job.HasField("warning")
    seconds = job.warning.eviction_time.seconds - time()
    when = f" in {format_seconds(seconds)}" * (seconds > 0)
    return f"evicted{when}" + " if another job waits" * job.warning.only_if_wanted
