"""The work that racks do when they share power, against booking every card in full.

The scheduler's own admission and power controller run in virtual time, on measured curves. This adds up the limits.
"""

import argparse
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

from benchmarks.setting import met, skip
from rackwise.facts.watts import DEFAULT_FLOOR_PERCENT
from rackwise_cli.output import print_table
from rackwise_scheduler.planner import DeviceDemand, DeviceFacts, JobDemand, NodeFacts, ShardDemand
from rackwise_scheduler.replay.curves import Curve
from rackwise_scheduler.replay.packing import Setting
from rackwise_scheduler.replay.shared_power import WARM_UP_SECONDS, Floor, Second
from rackwise_server.files.curves import read_curves
from tests.public_data import public_data_folder

RACKS, NODES, GPUS, JOB_GPUS = 32, 8, 8, 4
FULL_WATTS, LEAST_WATTS = 400, 100
HOST_WATTS = 2240
"""What Rackwise estimates for such a host."""


@dataclass(frozen=True)
class Case:
    budget_percent: int
    busy_percent: int
    host_watts: int = 0
    must: float | None = None

    @property
    def rack_watts(self) -> int:
        return NODES * (self.host_watts + GPUS * FULL_WATTS) * self.budget_percent // 100

    @property
    def card_watts(self) -> int:
        return self.rack_watts - NODES * self.host_watts


CASES = [
    Case(60, 100, must=1.55),
    Case(60, 70, must=1.70),
    Case(60, 40, must=1.80),
    Case(75, 70),
    *(Case(60, busy, HOST_WATTS) for busy in (100, 70, 40)),
    Case(75, 70, HOST_WATTS),
]


@dataclass(frozen=True)
class Outcome:
    booked_gpus: int
    shared_gpus: int
    ratio: float
    oracle: float
    seconds_over: int
    changes_an_hour: float
    first_rack: list[tuple[int, float]]  # Its cards' limits and draw in each second.


def _floor(case: Case, curves: Sequence[Curve], seed: int, *, shared: bool) -> Floor:
    def node(rack: int, number: int) -> NodeFacts:
        name = f"r{rack}-{number}"
        cards = tuple(DeviceFacts(f"{name}/{slot}", "A100", 81_920, FULL_WATTS, LEAST_WATTS) for slot in range(GPUS))
        return NodeFacts(name, 128_000, 1 << 20, cards, {"rack": f"r{rack}"}, case.host_watts)

    limits = {f"rack:r{rack}": case.rack_watts for rack in range(RACKS)}
    nodes = [node(rack, number) for rack in range(RACKS) for number in range(NODES)]
    setting = Setting(nodes, limits, floor_percents=dict.fromkeys(limits, DEFAULT_FLOOR_PERCENT) if shared else {})
    job = JobDemand(ShardDemand((DeviceDemand("gpu", JOB_GPUS),)))
    return Floor(setting, repeat(job, setting.gpus // JOB_GPUS), curves, seed)


def _oracle(case: Case, floor: Floor, second: Second) -> float:
    """With no delay, every other card is at its minimum, and the busy ones share the rest evenly."""
    busy = second.is_busy.reshape(RACKS, -1)
    counts = busy.sum(axis=1, keepdims=True)
    level = np.minimum((case.card_watts - LEAST_WATTS * (NODES * GPUS - counts)) // np.maximum(counts, 1), FULL_WATTS)
    return floor.speed_and_draw(np.where(busy, level, LEAST_WATTS).ravel(), second.is_busy)[0]


def run(case: Case, curves: Sequence[Curve], seconds: int, seed: int) -> Outcome:
    booked_gpus = int(_floor(case, curves, seed, shared=False).is_held.sum())
    floor, first_rack = _floor(case, curves, seed, shared=True), []
    work = oracle = 0.0
    busy_gpus = seconds_over = changes = 0
    before = None
    for second in floor.run(case.busy_percent / 100, seconds):
        by_rack = second.limits_watts.reshape(RACKS, -1).sum(axis=1)
        seconds_over += int(np.count_nonzero(by_rack > case.card_watts))
        if second.time >= WARM_UP_SECONDS:
            work, oracle = work + second.work, oracle + _oracle(case, floor, second)
            busy_gpus += int(second.is_busy.sum())
            changes += int(np.count_nonzero(second.limits_watts != before))
            first_rack.append((int(by_rack[0]), float(second.draw_watts[: NODES * GPUS].sum())))
        before = second.limits_watts.copy()
    # A card that is booked in full runs at full speed, and is busy just as often.
    shared_gpus = int(floor.is_held.sum())
    scale = shared_gpus / booked_gpus / busy_gpus
    an_hour = 3600 * changes / shared_gpus / seconds
    return Outcome(booked_gpus, shared_gpus, work * scale, oracle * scale, seconds_over, an_hour, first_rack)


def _plot(path: Path, outcomes: dict[Case, list[Outcome]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    bars, lines = figure.subplots(1, 2, width_ratios=(2, 3))
    cases = CASES[:3]
    for offset, (label, colour, field) in enumerate(
        (("Booked in full", "#999999", ""), ("Shared", "#1f6fb2", "ratio"), ("Oracle", "#b9d4ea", "oracle"))
    ):
        means = [statistics.mean(getattr(each, field, 1.0) for each in outcomes[case]) for case in cases]
        bars.bar_label(
            bars.bar(np.arange(3) + 0.28 * offset, means, 0.27, color=colour, label=label), fmt="%.2f", fontsize=7
        )
    bars.set_xticks(np.arange(3) + 0.28, [f"{case.busy_percent}% busy" for case in cases])
    bars.set(ylabel="Work at a 60% budget", ylim=(0, 2.6))
    bars.legend(frameon=False, ncols=3, fontsize=7, loc="upper center")
    limits, draws = np.array(outcomes[cases[1]][0].first_rack).T / 1000
    minutes = np.arange(len(limits)) / 60
    lines.axhline(cases[1].card_watts / 1000, color="black", linewidth=0.8, linestyle="--", label="The budget")
    lines.plot(minutes, limits, color="#1f6fb2", linewidth=1, label="Limits")
    lines.plot(minutes, draws, color="#c0392b", linewidth=1, label="Draw")
    lines.set(xlabel="Minutes", ylabel="One rack, 70% busy, in kW", ylim=(0, 17))
    lines.legend(frameon=False, ncols=3, loc="lower center")
    for axes in (bars, lines):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--seconds", type=int, default=900, help="of virtual time, in each run")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    if not (path := public_data_folder() / "power" / "dvfs_sweep.csv").exists():
        skip("Emerald AI's power/dvfs_sweep.csv. Set RACKWISE_PUBLIC_DATA to the folder that holds power/")
    curves, rows = read_curves(path), []
    with ProcessPoolExecutor(2) as pool:
        outcomes = {
            case: list(pool.map(partial(run, case, curves, arguments.seconds), range(arguments.seeds)))
            for case in CASES
        }
    for case, runs in outcomes.items():
        ratios = [each.ratio for each in runs]
        rows.append(
            (
                f"{case.budget_percent}%",
                f"{case.host_watts} W",
                f"{case.busy_percent}%",
                f"{runs[0].booked_gpus // RACKS} and {runs[0].shared_gpus // RACKS}",
                f"{statistics.mean(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})",
                f"{statistics.mean(each.oracle for each in runs):.3f}",
                f"{statistics.mean(each.changes_an_hour for each in runs):.0f}",
                f"{case.must}: {met(statistics.mean(ratios) >= case.must)}" if case.must else "",
            )
        )
    print(f"{RACKS} racks of {NODES * GPUS} cards, for {arguments.seconds} s: mean (range) of {arguments.seeds} seeds.")
    print_table(("budget", "hosts", "busy", "cards in use", "work", "oracle", "changes an hour", "must reach"), rows)
    over = sum(each.seconds_over for runs in outcomes.values() for each in runs)
    print(f"Seconds in which a rack's limits passed its budget: {over}. None: {met(not over)}.")
    if arguments.plot:
        _plot(arguments.plot, outcomes)


if __name__ == "__main__":
    main()
