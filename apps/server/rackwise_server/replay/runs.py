"""Makes the runs that `rackwise replay` was asked for, and writes out what they came to."""

import csv
import io
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic.alias_generators import to_camel

from rackwise import InvalidArgumentError
from rackwise.text import as_cell
from rackwise_cli.files.writing import write_errors
from rackwise_cli.output import Format
from rackwise_scheduler.planner import Packing, Placement, Pools
from rackwise_scheduler.replay.packing import Setting, asked_milli, offer_each, shuffled
from rackwise_scheduler.replay.timed import replay_in_time
from rackwise_server.files.curves import read_curves
from rackwise_server.files.trace import read_jobs, read_timed_jobs
from rackwise_server.replay import packing, sharing, waits
from rackwise_server.replay.plot import Line, svg

MAX_ARRIVALS = 2_000_000  # Of one inflated run, on average.


@dataclass(frozen=True, slots=True)
class Outputs:
    """How a replay's report is printed, and where its decisions and its plot are written."""

    format: Format
    decisions: Path | None
    plot: Path | None


def by_policy(setting: Setting, policies: Sequence[str]) -> dict[str, Setting]:
    """With none, each pool keeps its own."""
    if policies:
        return {name: setting.with_packing(Packing[name.upper().replace("-", "_")]) for name in policies}
    own = sorted({pool.packing for pool in Pools(setting.pools).by_name.values()})
    return {" and ".join(each.name.lower().replace("_", "-") for each in own): setting}


def offer_each_once(
    settings: Mapping[str, Setting], jobs: Path, seeds: Sequence[int], inflate_percent: int | None, outputs: Outputs
) -> None:
    """With no seeds, the jobs come in file order."""
    first = next(iter(settings.values()))
    offered, gpus = read_jobs(jobs, _pool_names(first)), first.gpus
    sizes = [asked_milli(demand) for _, demand in offered]
    total_milli = None if inflate_percent is None else _inflated_milli(sizes, gpus, inflate_percent)

    def orders() -> Iterator[Sequence[int]]:
        """Made again for each policy, since all of them together could be very large."""
        return (shuffled(sizes, seed, total_milli) for seed in seeds) if seeds else iter([range(len(sizes))])

    runs: dict[str, list[packing.Run]] = {policy: [] for policy in settings}
    with _progress(len(settings) * sum(map(len, orders()))) as advance:
        for order, (policy, setting) in ((order, each) for order in orders() for each in settings.items()):
            planner, run, copies, rows = (
                setting.planner(),
                packing.Run(gpus),
                Counter[int](),
                [("name", "node", "gpus")],
            )
            for index, outcome in zip(order, offer_each(planner, (offered[each][1] for each in order)), strict=True):
                if isinstance(outcome, str):
                    run.note(sizes[index], 0, outcome)
                else:
                    run.note(sizes[index], sum(share.compute_milli for share in outcome.devices))
                if outputs.decisions:
                    copies[index] += 1
                    name = offered[index][0] + f"#{copies[index]}" * (copies[index] > 1)
                    rows.append((as_cell(name), *(("", "") if isinstance(outcome, str) else _where(outcome))))
                advance()
            run.booked_watts = sum(map(planner.fleet.draw.of_node, planner.fleet.nodes))
            runs[policy].append(run)
            if outputs.decisions:
                _write_csv(outputs.decisions, rows)
    if outputs.plot:
        lines = {policy: list(packing.mean_curve(each).items()) for policy, each in runs.items()}
        _write(outputs.plot, svg(lines, "Demand arrived, % of the GPUs", "GPUs allocated, %"))
    _print_packing(runs, len(first.nodes), outputs.format)


def follow_the_clock(
    settings: Mapping[str, Setting], jobs: Path, queues: Sequence[str], outputs: Outputs, *, open_ended: bool
) -> None:
    first = next(iter(settings.values()))
    most_gpus = max(len(node.devices) for node in first.nodes)
    offered = read_timed_jobs(jobs, most_gpus, _pool_names(first), bounded=not open_ended)
    reports, lines = [], dict[str, Line]()
    with _progress(len(offered) * len(queues) * len(settings)) as advance:
        for queue, (policy, setting) in product(queues, settings.items()):
            runs = replay_in_time(setting, offered, first_come=queue == "fcfs", on_settled=advance)
            reports.append(waits.report(queue, policy, runs, first.gpus))
            lines[f"{queue}, {policy}"] = waits.allocated_over_time(runs, first.gpus) if outputs.plot else []
            if outputs.decisions:
                rows = [("name", "node", "gpus", "start_s")]
                for job, run in zip(offered, runs, strict=True):
                    shards = [(*_where(each), str(run.start_seconds)) for each in run.placements] if run else []
                    rows += [(as_cell(job.name), *shard) for shard in shards or [("", "", "")]]
                _write_csv(outputs.decisions, rows)
    if outputs.plot:
        _write(outputs.plot, svg(lines, "Hours since the first submission", "GPUs allocated, %"))
    if outputs.format is Format.JSON:
        print(json.dumps({"reports": list(map(_as_json, reports))}, indent=2))
        return
    for index, each in enumerate(reports):
        print(end="\n" * bool(index))
        waits.print_report(each)


def share_the_power(
    settings: dict[str, Setting], curves: Path, job_gpus: int, busy: float, seeds: Sequence[int], output: Format
) -> None:
    known = read_curves(curves)
    with _progress(len(settings) * len(seeds)) as advance:
        reports = list(sharing.reports(settings, known, job_gpus, busy, seeds, advance))
    if output is Format.JSON:
        print(json.dumps({"reports": list(map(_as_json, reports))}, indent=2))
    else:
        sharing.print_reports(reports, job_gpus, busy)


def _print_packing(runs: Mapping[str, Sequence[packing.Run]], nodes: int, output: Format) -> None:
    reports = [packing.report(policy, each) for policy, each in runs.items()]
    by_seed = next(iter(runs.values()))
    run = by_seed[0]
    jobs, placed = run.offered.total(), run.placed.total()
    if output is Format.JSON:
        of_first = {"jobs": jobs, "placed": placed, "allocatedGpuMilli": run.allocated_milli}
        summary = {"nodes": nodes, "gpus": run.gpus, **of_first, "reports": list(map(_as_json, reports))}
        print(json.dumps(summary, indent=2))
        return
    asked = f"{run.percent(fmean(each.arrived_milli for each in by_seed)):.0f}% of the {run.gpus} GPUs"
    if reports[0].runs > 1:
        print(f"Means of {reports[0].runs} seeds on {nodes} nodes. The jobs asked for {asked}.")
    elif len(reports) > 1:
        print(f"Offered {jobs} jobs to {nodes} nodes. They asked for {asked}.")
    else:
        print(f"Placed {placed} of {jobs} jobs on {nodes} nodes. They asked for {asked}.")
    print()
    packing.print_reports(reports)


def _inflated_milli(sizes_milli: Sequence[int], gpus: int, percent: int) -> int:
    if not (gpus and any(sizes_milli)):
        raise InvalidArgumentError("--inflate needs a fleet with GPUs, and a job that asks for one")
    total_milli = gpus * 10 * percent
    if (arrivals := total_milli * len(sizes_milli) // sum(sizes_milli)) > MAX_ARRIVALS:
        raise InvalidArgumentError(f"--inflate {percent}% takes about {arrivals} jobs; the limit is {MAX_ARRIVALS}")
    return total_milli


def _pool_names(setting: Setting) -> list[str]:
    names = list(Pools(setting.pools).by_name)
    return names if len(names) > 1 else []


@contextmanager
def _progress(jobs: int) -> Iterator[Callable[[], None]]:
    """A bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Replaying", total=jobs)
        yield lambda: bar.advance(task)


def _as_json(report: packing.Report | sharing.Report | waits.Report) -> dict[str, Any]:
    return asdict(report, dict_factory=lambda items: {to_camel(key): value for key, value in items})


def _where(placement: Placement) -> tuple[str, str]:
    return as_cell(placement.node), "|".join(share.uuid.rpartition("/")[2] for share in placement.devices)


def _write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    _write(path, text.getvalue())


def _write(path: Path, text: str) -> None:
    with write_errors(path):
        path.write_text(text, encoding="utf-8", newline="")
