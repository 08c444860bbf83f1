"""How much of the Alibaba fleet Rackwise and FGD allocate: as it fills, and while jobs come and go."""

import argparse
import heapq
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks import fgd
from benchmarks.setting import met, trace_file
from rackwise_cli.output import print_table
from rackwise_scheduler.planner import DEFAULT_POOL, WHOLE_MILLI, JobDemand, NodeFacts, Placement, ShardDemand
from rackwise_scheduler.replay.packing import Setting, asked_milli, shuffled
from rackwise_server.files.trace import read_jobs, read_nodes
from rackwise_server.replay.packing import Run, mean_curve

# FGD's published mean, and what Rackwise must reach and aims for.
TARGETS = {
    "default": (95.23, 95.7, 96.3),
    "cpu250": (93.20, 93.8, 95.0),
    "gpushare100": (86.64, 87.0, 88.0),
    "multigpu50": (97.09, 97.3, 97.9),
    "gpuspec33": (87.84, 94.5, 95.5),
}
MOST_FGD_ERROR = 0.3
ARRIVED_PERCENT, EIGHT_GPUS = 130, 8 * WHOLE_MILLI
WARM_UP_STAYS, MEASURED_STAYS = 1, 1  # In mean stays, after the fleet has been filled at once.

Offer = Callable[[ShardDemand], Callable[[], None] | None]  # Gives the way to release a grant, or None for a refusal.


@dataclass(frozen=True)
class Case:
    setting: Setting
    jobs: Sequence[ShardDemand]

    def arrivals(self, seed: int, percent: int) -> list[ShardDemand]:
        order = shuffled(list(map(asked_milli, self.jobs)), seed, self.setting.gpus * 10 * percent)
        return [self.jobs[index] for index in order]


def _planner(case: Case, _seed: int) -> Offer:
    planner = case.setting.planner()

    def release(placement: Placement) -> None:
        planner.update.unbook(placement)
        planner.update.note_departure(DEFAULT_POOL)

    def offer(shard: ShardDemand) -> Callable[[], None] | None:
        planner.update.note_demand(job := JobDemand(shard))
        if placements := planner.place(job).placements:
            planner.update.book(placements[0])
            return partial(release, placements[0])
        return None

    return offer


def _fgd(case: Case, seed: int) -> Offer:
    def job_of(shard: ShardDemand) -> fgd.Job:
        cards = [(each.count, each.compute_milli or WHOLE_MILLI, each.models) for each in shard.requests]
        return fgd.Job(shard.cpu_milli, shard.host_memory_mib, *(cards[0] if cards else (0, 0, ())))

    nodes = [
        fgd.Node(node.cpu_milli, node.host_memory_mib, len(node.devices), node.devices[0].model if node.devices else "")
        for node in case.setting.nodes
    ]
    placer = fgd.Fgd(nodes, list(map(job_of, case.jobs)), seed)
    return lambda shard: partial(placer.release, grant) if (grant := placer.place(job_of(shard))) else None


POLICIES: dict[str, Callable[[Case, int], Offer]] = {"FGD": _fgd, "Rackwise": _planner}


def _note(run: Run, job: ShardDemand, granted: object) -> None:
    run.note(asked_milli(job), asked_milli(job) if granted else 0, "" if granted else "refused")


def _fill(case: Case, policy: str, seed: int) -> Run:
    """The paper's protocol: each job is offered once, and none leaves."""
    run, offer = Run(case.setting.gpus), POLICIES[policy](case, seed)
    for job in case.arrivals(seed, ARRIVED_PERCENT):
        _note(run, job, offer(job))
    return run


def _churn(case: Case, policy: str, seed: int) -> Run:
    """Poisson arrivals that ask for 100% of the GPUs on average, with exponential stays. A refused job is lost."""
    rng, run, offer = random.Random(seed), Run(case.setting.gpus), POLICIES[policy](case, seed)
    rate = case.setting.gpus * WHOLE_MILLI / fmean(map(asked_milli, case.jobs))
    leaving: list[tuple[float, int, Callable[[], None]]] = []
    now = 0.0
    for index, job in enumerate(case.arrivals(seed, 100 * (1 + WARM_UP_STAYS + MEASURED_STAYS))):
        now += rng.expovariate(rate) if index > rate else 0
        stay = rng.expovariate(1)
        while leaving and leaving[0][0] <= now:
            heapq.heappop(leaving)[2]()
        if release := offer(job):
            heapq.heappush(leaving, (now + stay, index, release))
        if now > WARM_UP_STAYS:
            _note(run, job, release)
    return run


def _at_full_load(runs: Sequence[Run]) -> float:
    return fmean(run.curve[100] for run in runs)


def _accepted(runs: Sequence[Run]) -> float:
    return fmean(100 * run.allocated_milli / run.arrived_milli for run in runs)


def _eights(runs: Sequence[Run]) -> float | None:
    offered = sum(run.offered[EIGHT_GPUS] for run in runs)
    return 100 * sum(run.placed[EIGHT_GPUS] for run in runs) / offered if offered else None


def _compared(name: str, runs: dict[str, list[Run]], figure: Callable[[Sequence[Run]], float]) -> list[str]:
    wins = sum(figure([ours]) > figure([theirs]) for ours, theirs in zip(runs["Rackwise"], runs["FGD"], strict=True))
    eights = [_eights(runs[policy]) for policy in ("FGD", "Rackwise")]
    return [
        name,
        *(f"{figure(runs[policy]):.2f}" for policy in runs),
        f"{wins} of {len(runs['FGD'])}",
        *("" if each is None else f"{each:.1f}" for each in eights),
    ]


def _verdicts(name: str, runs: dict[str, list[Run]]) -> Iterator[str]:
    (published, must, aim), ours = TARGETS[name], _at_full_load(runs["Rackwise"])
    yield f"{published:.2f}: {met(abs(_at_full_load(runs['FGD']) - published) <= MOST_FGD_ERROR)}"
    yield from (f"{target}: {met(ours >= target)}" for target in (must, aim))
    yield "" if (theirs := _eights(runs["FGD"])) is None else met((_eights(runs["Rackwise"]) or 0) >= theirs)


def _other_cases(cases: dict[str, Case]) -> dict[str, Case]:
    """Mixes and fleets that the policy's weights were not chosen on."""
    default, tied, large = cases["default"], cases["gpuspec33"], cases["multigpu50"]
    shares = cases["gpushare100"].jobs
    hungry = [replace(job, cpu_milli=job.cpu_milli * 5 // 4) for job in default.jobs]
    eights = [node for node in default.setting.nodes if len(node.devices) == 8]
    return {
        "default, with the CPU-only nodes": Case(Setting(_nodes("all")), default.jobs),
        "default, on the 8-GPU nodes": Case(Setting(eights), default.jobs),
        "default, on every fourth node": Case(Setting(default.setting.nodes[::4]), default.jobs),
        "default, with 25% more CPU": replace(default, jobs=hungry),
        "default + gpushare100": replace(default, jobs=[*default.jobs[::2], *shares[::2]]),
        "gpuspec33 + multigpu50": replace(default, jobs=[*tied.jobs[::2], *large.jobs[::2]]),
    }


def _nodes(which: str) -> list[NodeFacts]:
    return read_nodes(trace_file(f"openb_node_list_{which}_node.csv"))


def _plot(path: Path, results: dict[str, dict[str, list[Run]]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.9), layout="constrained")
    for axes, (name, runs) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        for policy, colour in zip(POLICIES, ("#c0392b", "#1f6fb2"), strict=True):
            curve = {arrived: each for arrived, each in mean_curve(runs[policy]).items() if 85 <= arrived <= 120}
            axes.plot(list(curve), list(curve.values()), color=colour, label=policy, linewidth=1.2)
        top = _at_full_load(runs["Rackwise"]) + 1
        axes.set(title=name, xlabel="Arrived, %", ylim=(min(top - 4, _at_full_load(runs["FGD"]) - 1), top))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set(ylabel="GPUs allocated, %")
    figure.axes[0].legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--few-seeds", type=int, default=5, help="for the departures and the other mixes")
    parser.add_argument("--only", choices=("filling", "departures", "others"))
    parser.add_argument("--plot", type=Path, help="where to draw the fleet filling")
    arguments = parser.parse_args()
    setting = Setting(_nodes("gpu"))
    cases = {
        name: Case(setting, [demand for _, demand in read_jobs(trace_file(f"openb_pod_list_{name}.csv"))])
        for name in TARGETS
    }

    def measure(
        title: str, of: dict[str, Case], how: Callable[[Case, str, int], Run], seeds: int
    ) -> dict[str, dict[str, list[Run]]]:
        results = {
            name: {policy: [how(case, policy, seed) for seed in range(seeds)] for policy in POLICIES}
            for name, case in of.items()
        }
        print(f"\n{title}, and 8-GPU jobs accepted, %: mean of {seeds} seeds.")
        rows = [_compared(name, runs, _accepted if how is _churn else _at_full_load) for name, runs in results.items()]
        print_table(("trace", *POLICIES, "beat FGD", "8 GPUs: FGD", "Rackwise"), rows)
        return results

    if arguments.only in (None, "filling"):
        results = measure("GPUs allocated at 100% arrived", cases, _fill, arguments.seeds)
        print()
        rows = [(name, *_verdicts(name, runs)) for name, runs in results.items()]
        print_table(("trace", f"FGD within {MOST_FGD_ERROR} of", "must reach", "aim", "8 GPUs as often as FGD"), rows)
        if arguments.plot:
            _plot(arguments.plot, results)
    if arguments.only in (None, "departures"):
        measure("With departures: GPU demand accepted", cases, _churn, arguments.few_seeds)
    if arguments.only in (None, "others"):
        measure("Other mixes and fleets: GPUs allocated at 100%", _other_cases(cases), _fill, arguments.few_seeds)


if __name__ == "__main__":
    main()
