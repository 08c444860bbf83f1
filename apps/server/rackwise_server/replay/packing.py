"""What offering each job once came to: how much of the fleet was allocated, and which jobs were refused."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from rackwise.units import format_gpus
from rackwise_cli.output import print_table


@dataclass(slots=True)
class Run:
    """The tally of one replay in which each job is offered once. Percentages are of the fleet's GPUs."""

    gpus: int
    arrived_milli: int = 0
    allocated_milli: int = 0
    first_refusal_percent: float | None = None  # How much had arrived by then.
    offered: Counter[int] = field(default_factory=Counter)  # Jobs, by size.
    placed: Counter[int] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    booked_watts: int = 0
    _steps: dict[int, list[int]] = field(default_factory=dict)

    def note(self, asked_milli: int, granted_milli: int, refusal: str = "") -> None:
        self.arrived_milli += asked_milli
        self.allocated_milli += granted_milli
        self.offered[size := _size(asked_milli)] += 1
        if refusal:
            self.reasons[refusal] += 1
            if self.first_refusal_percent is None:
                self.first_refusal_percent = self.percent(self.arrived_milli)
        else:
            self.placed[size] += 1
        step = self._steps.setdefault(round(self.percent(self.arrived_milli)), [0, 0])
        step[0] += self.allocated_milli
        step[1] += 1

    def percent(self, gpu_milli: float) -> float:
        return gpu_milli / 10 / self.gpus if self.gpus else 0

    @property
    def curve(self) -> dict[int, float]:
        """For each whole percent arrived, the mean that was allocated over the arrivals that round to it."""
        return {arrived: self.percent(total / count) for arrived, (total, count) in self._steps.items()}


@dataclass(frozen=True, slots=True)
class Figure:
    """A percentage's mean and standard deviation over a replay's seeds."""

    mean: float
    deviation: float


@dataclass(frozen=True, slots=True)
class Size:
    """How many jobs of one size a replay offered and placed, as means over its seeds."""

    gpus: str
    offered: float
    placed: float


@dataclass(frozen=True, slots=True)
class Report:
    """What one packing policy came to in a replay, as means over its seeds."""

    policy: str
    runs: int
    allocated_percent: Figure
    allocated_percent_at_full_load: Figure | None  # None unless 100% arrived in every run.
    first_refusal_percent: float | None  # Over the runs that had one.
    booked_watts: float
    sizes: list[Size]
    refusals: dict[str, float]


def report(policy: str, runs: Sequence[Run]) -> Report:
    at_full_load = [run.curve[100] for run in runs if 100 in run.curve]
    firsts = [run.first_refusal_percent for run in runs if run.first_refusal_percent is not None]
    offered, placed = (sum(each, Counter[int]()) for each in zip(*((r.offered, r.placed) for r in runs), strict=True))
    reasons = sum((run.reasons for run in runs), Counter[str]())
    return Report(
        policy,
        len(runs),
        _figure([run.percent(run.allocated_milli) for run in runs]),
        _figure(at_full_load) if len(at_full_load) == len(runs) else None,
        fmean(firsts) if firsts else None,
        fmean(run.booked_watts for run in runs),
        [Size(_size_name(size), offered[size] / len(runs), placed[size] / len(runs)) for size in sorted(offered)],
        {reason: count / len(runs) for reason, count in reasons.most_common()},
    )


def mean_curve(runs: Sequence[Run]) -> dict[int, float]:
    curves = [run.curve for run in runs]
    steps = sorted({arrived for curve in curves for arrived in curve})
    return {arrived: fmean(curve[arrived] for curve in curves if arrived in curve) for arrived in steps}


def print_reports(reports: Sequence[Report]) -> None:
    """A column for each policy. All of them were offered the same jobs."""

    def row(title: str, cells: Iterable[str]) -> None:
        if any(shown := list(cells)):
            rows.append((title, *shown))

    rows: list[tuple[str, ...]] = []
    row("GPUs allocated at the end", (_text(each.allocated_percent) for each in reports))
    row("GPUs allocated at 100% arrived", (_text(each.allocated_percent_at_full_load) for each in reports))
    firsts = [each.first_refusal_percent for each in reports]
    row("Arrived by the first refusal", ("" if first is None else f"{first:.1f}%" for first in firsts))
    row("Power booked", (f"{each.booked_watts / 1000:.1f} kW" * bool(each.booked_watts) for each in reports))
    for sizes in zip(*(each.sizes for each in reports), strict=True):
        title = f"Jobs of {sizes[0].gpus} GPU{'s' * (sizes[0].gpus not in ('1', 'under 1'))} placed"
        row(title, (f"{100 * size.placed / size.offered:.1f}% of {_count(size.offered)}" for size in sizes))
    for reason in dict.fromkeys(reason for each in reports for reason in each.refusals):
        row(f"Refused for {reason}", (_count(each.refusals.get(reason, 0)) for each in reports))
    print_table(("", *(each.policy for each in reports)), rows)


def _size(gpu_milli: int) -> int:
    """All the shares of a card are one size."""
    return 1 if 0 < gpu_milli < 1000 else gpu_milli


def _size_name(size: int) -> str:
    return "under 1" if size == 1 else format_gpus(size)


def _figure(values: Sequence[float]) -> Figure:
    return Figure(fmean(values), stdev(values) if len(values) > 1 else 0)


def _text(figure: Figure | None) -> str:
    return f"{figure.mean:.2f}%" + f" (sd {figure.deviation:.2f})" * bool(figure.deviation) if figure else ""


def _count(mean: float) -> str:
    return f"{mean:.1f}".removesuffix(".0")
