"""The command that runs a trace through the planner."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from rackwise import InvalidArgumentError, units
from rackwise.facts.names import check_range
from rackwise.limits import MAX_GPUS_ASKED
from rackwise_cli.files.writing import write_errors
from rackwise_cli.options.shared import Output, Packing
from rackwise_cli.output import Format
from rackwise_cli.syntax import Option
from rackwise_cli.syntax.values import PERCENT
from rackwise_server.commands import command

MAX_SEEDS, MAX_INFLATE_PERCENT = 100, 1000


class Queue(StrEnum):
    """The order in which a timed replay takes pending jobs: Rackwise's own, or first come, first served."""

    FAIR = "fair"
    FCFS = "fcfs"


@command()
def replay(
    jobs: Annotated[
        Path | None, Option(help="CSV with name, cpu_milli, memory_mib, num_gpu, gpu_milli and gpu_spec.")
    ] = None,
    nodes: Annotated[Path | None, Option(help="CSV with sn, cpu_milli, memory_mib, gpu and model; or 71x8.")] = None,
    fleet: Annotated[Path | None, Option(help="Instead, a fleet file: its nodes, budgets and pools.")] = None,
    budget: Annotated[
        list[str] | None,
        Option(metavar="DOMAIN=POWER", help="A limit to try: rack:r01=20kW, rack=60% or rack=none; repeat it."),
    ] = None,
    policy: Annotated[
        list[Packing] | None, Option("--packing", help="The packing policy of every pool; repeat it to compare them.")
    ] = None,
    inflate: Annotated[
        str | None,
        Option(metavar="PERCENT", help="Shuffle the jobs, and draw or drop some until they ask for, say, 130%."),
    ] = None,
    seeds: Annotated[
        int | None, Option(min=1, max=MAX_SEEDS, help="Shuffle the jobs this many times, and give the means.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, max=2**63, help="Shuffle the jobs, from this seed on.")] = None,
    timed: Annotated[
        bool, Option("--timed", help="Follow the trace's submit_s and duration_s, with a queue and departures.")
    ] = False,
    queue: Annotated[
        list[Queue] | None,
        Option("--queue-order", help="With --timed: Rackwise's queue, or first come, first served; repeat it."),
    ] = None,
    open_ended: Annotated[
        bool, Option("--open-ended", help="With --timed: no job has a max_duration, so none can backfill.")
    ] = False,
    curves: Annotated[
        Path | None,
        Option(help="In place of --jobs, a CSV with workload, gpu_power_cap and throughput: try shared power."),
    ] = None,
    busy: Annotated[
        int | None,
        Option(value=PERCENT, help="With --curves: the part of the time that jobs are busy. [default: 100%]"),
    ] = None,
    job_gpus: Annotated[
        int | None, Option(min=1, max=MAX_GPUS_ASKED, help="With --curves: the GPUs of each job. [default: 4]")
    ] = None,
    floor: Annotated[int | None, Option(value=PERCENT, help="With --curves: every budget's floor.")] = None,
    more_servers: Annotated[
        list[int] | None, Option(value=PERCENT, help="With --curves: also try this many more, such as 25%; repeat it.")
    ] = None,
    decisions: Annotated[Path | None, Option(help="Where to write name,node,gpus for each job.")] = None,
    plot: Annotated[Path | None, Option(help="Where to draw the GPUs allocated, as an .svg file.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Run a trace through the planner, with no server. Example: rackwise replay --fleet f.yaml --jobs j.csv"""
    if (nodes and fleet) or not (source := nodes or fleet):
        raise InvalidArgumentError("give either --nodes or --fleet")
    chosen = range(seed or 0, (seed or 0) + (seeds or 1))
    if curves:
        if jobs or nodes or policy or inflate or timed or queue or open_ended or decisions or plot:
            raise InvalidArgumentError(
                "--curves makes its own jobs, and goes only with --fleet, --budget, the seeds and its own options"
            )
        _share_the_power(source, budget or [], curves, busy, job_gpus or 4, floor, more_servers or [], chosen, output)
        return
    if not jobs:
        raise InvalidArgumentError("give --jobs; or --curves, to try shared power")
    if any(each is not None for each in (busy, job_gpus, floor)) or more_servers:
        raise InvalidArgumentError("--busy, --job-gpus, --floor and --more-servers need --curves")
    is_shuffled = any(each is not None for each in (inflate, seeds, seed))
    if timed and is_shuffled:
        raise InvalidArgumentError("--inflate, --seeds and --seed reorder the jobs, so they cannot go with --timed")
    if not timed and (queue or open_ended):
        raise InvalidArgumentError("--queue-order and --open-ended need --timed")
    policies, queues = list(dict.fromkeys(policy or ())), list(dict.fromkeys(queue or [Queue.FAIR]))
    if decisions and max(len(policies), len(queues), seeds or 1) > 1:
        raise InvalidArgumentError("--decisions takes the decisions of one --packing, one --queue-order and one seed")
    if plot and plot.suffix.lower() != ".svg":
        raise InvalidArgumentError(f"--plot is {plot}, but the plot is SVG, so its name must end in .svg")
    _check_writable("--decisions", decisions, source, jobs)
    _check_writable("--plot", plot, source, jobs)
    if plot and decisions and plot.absolute() == decisions.absolute():
        raise InvalidArgumentError(f"--plot would overwrite --decisions, since both are {plot}")
    inflate_percent = None if inflate is None else _percent(inflate)

    from rackwise_server.replay import runs
    from rackwise_server.replay.setting import read_setting, with_budgets

    setting = read_setting(source, is_fleet_file=bool(fleet) or source.suffix.lower() in (".yaml", ".yml"))
    settings = runs.by_policy(with_budgets(setting, budget or ()), policies)
    outputs = runs.Outputs(output, decisions, plot)
    if timed:
        runs.follow_the_clock(settings, jobs, queues, outputs, open_ended=open_ended)
    else:
        runs.offer_each_once(settings, jobs, chosen if is_shuffled else (), inflate_percent, outputs)


def _share_the_power(
    fleet: Path,
    budgets: list[str],
    curves: Path,
    busy_percent: int | None,
    job_gpus: int,
    floor_percent: int | None,
    more_percents: list[int],
    seeds: range,
    output: Format,
) -> None:
    for flag, percent in (("--busy", busy_percent), ("--floor", floor_percent)):
        check_range(flag, 1 if percent is None else percent, 100, least=1)
    for percent in more_percents:
        check_range("--more-servers", percent, MAX_INFLATE_PERCENT, least=1)

    from rackwise_server.replay import runs, sharing
    from rackwise_server.replay.setting import read_setting, with_budgets

    setting = with_budgets(read_setting(fleet, is_fleet_file=True), budgets)
    settings = sharing.settings_to_try(setting, more_percents, floor_percent)
    runs.share_the_power(settings, curves, job_gpus, (busy_percent or 100) / 100, seeds, output)


def _check_writable(option: str, path: Path | None, *inputs: Path) -> None:
    """Before the run, which may be long."""
    if not path:
        return
    with write_errors(path):
        if not path.parent.is_dir():
            raise InvalidArgumentError(f"cannot write {path}: there is no folder {path.parent}")
        if path.is_dir():
            raise InvalidArgumentError(f"cannot write {path}: it is a folder")
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            raise InvalidArgumentError(f"{option} would overwrite the input {path}")


def _percent(text: str) -> int:
    try:
        # A bare 2 could be twice the fleet as well as 2% of it.
        percent = units.parse_whole(text, units.PERCENT) if text.rstrip().endswith("%") else 0
    except ValueError as error:
        raise InvalidArgumentError(f"--inflate {error}") from None
    if not 0 < percent <= MAX_INFLATE_PERCENT:
        raise InvalidArgumentError(f"--inflate is {text}, but must be like 130%, from 1% to {MAX_INFLATE_PERCENT}%")
    return percent
