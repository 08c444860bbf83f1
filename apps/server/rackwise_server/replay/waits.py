"""What a timed replay came to: utilisation, waits by the size of job, and each tenant's share."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from rackwise.units import format_gpus, format_seconds
from rackwise_cli.output import print_table
from rackwise_scheduler.replay.timed import Run


@dataclass(frozen=True, slots=True)
class Group:
    """The waits and the share of GPU time of some of a timed replay's jobs, such as one tenant's."""

    name: str
    jobs: int
    share_percent: float  # Of all the GPU time that was used.
    median_wait_seconds: float
    mean_wait_seconds: float
    longest_wait_seconds: float


@dataclass(frozen=True, slots=True)
class Report:
    """What one queue order and one packing policy came to in a timed replay."""

    policy: str  # Of the queue.
    packing: str
    refused: int
    span_seconds: int
    utilization_percent: float
    overall: Group
    sizes: list[Group]
    tenants: list[Group]


def report(policy: str, packing: str, outcomes: Sequence[Run | None], gpus: int) -> Report:
    """Utilisation is over the time from the first submission to the last departure."""

    def group(name: str, members: Sequence[Run]) -> Group:
        waits = [run.wait_seconds for run in members] or [0]
        share = 100 * sum(run.gpu_milli * run.seconds for run in members) / (used or 1)
        return Group(name, len(members), share, median(waits), fmean(waits), max(waits))

    def by(key: Callable[[Run], str], order: Callable[[Run], int | str]) -> list[Group]:
        groups: dict[str, list[Run]] = {}
        for run in sorted(runs, key=order):
            groups.setdefault(key(run), []).append(run)
        return [group(name, members) for name, members in groups.items()]

    runs = [run for run in outcomes if run]
    used = sum(run.gpu_milli * run.seconds for run in runs)
    first = min((run.job.submit_seconds for run in runs), default=0)
    span = max((run.start_seconds + run.seconds for run in runs), default=0) - first
    return Report(
        policy,
        packing,
        len(outcomes) - len(runs),
        span,
        used / (10 * gpus * span) if gpus and span else 0.0,
        group("all", runs),
        by(
            lambda run: "under 1" if 0 < run.gpu_milli < 1000 else format_gpus(run.gpu_milli), lambda run: run.gpu_milli
        ),
        by(lambda run: run.job.tenant, lambda run: run.job.tenant),
    )


def allocated_over_time(outcomes: Sequence[Run | None], gpus: int) -> list[tuple[float, float]]:
    """Hours since the first submission, and the percentage of the GPUs: the corners of a line of steps."""
    runs, changes = [run for run in outcomes if run], Counter[int]()
    for run in runs:
        changes[run.start_seconds] += run.gpu_milli
        changes[run.start_seconds + run.seconds] -= run.gpu_milli
    first, milli, corners = min((run.job.submit_seconds for run in runs), default=0), 0, []
    for seconds in sorted(changes):
        for change in (0, changes[seconds]):
            milli += change
            corners.append(((seconds - first) / 3600, milli / 10 / (gpus or 1)))
    return corners


def print_report(found: Report) -> None:
    refused = f"; {found.refused} could never fit" * bool(found.refused)
    print(
        f"{found.policy}, {found.packing}: {found.overall.jobs} jobs in {format_seconds(found.span_seconds)}, "
        f"at {found.utilization_percent:.1f}% utilisation{refused}."
    )
    for title, groups in (("gpus", [*found.sizes, found.overall]), ("tenant", found.tenants)):
        print()
        rows = [(each.name, each.jobs, f"{each.share_percent:.1f}%", *_waits(each)) for each in groups]
        print_table((title, "jobs", "gpu time", "median wait", "mean", "longest"), rows)


def _waits(group: Group) -> list[str]:
    return [
        format_seconds(each)
        for each in (group.median_wait_seconds, group.mean_wait_seconds, group.longest_wait_seconds)
    ]
