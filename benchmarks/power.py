"""The planner under rack budgets, on the Alibaba fleet, beside the same planner with the budgets ignored."""

import argparse
import statistics
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.setting import met, trace_file
from rackwise_scheduler.planner import WHOLE_MILLI, NodeFacts, ShardDemand
from rackwise_scheduler.replay.packing import Setting, asked_milli, offer_each, shuffled
from rackwise_server.files.trace import read_jobs, read_nodes

# As in the published study of this trace by the PWR scheduler plugin.
WATTS = {"T4": 70, "A10": 150, "G2": 150, "P100": 250, "V100M16": 300, "V100M32": 300, "G3": 400}
NODES_PER_RACK, CAP_PERCENT, ARRIVED_PERCENT = 8, 60, 130
MOST_UNBOOKED_PERCENT, LEAST_ALLOCATED_PERCENT = 2.0, 59.0


@dataclass(frozen=True)
class Outcome:
    percent_of_limit: list[float]  # For each rack.
    racks_over: int
    unbooked_percent: float
    allocated_percent: float


def racked(nodes: list[NodeFacts]) -> list[NodeFacts]:
    return [
        replace(
            node,
            labels={"rack": f"r{index // NODES_PER_RACK}"},
            devices=tuple(replace(device, power_limit_watts=WATTS[device.model]) for device in node.devices),
        )
        for index, node in enumerate(nodes)
    ]


def _draw(nodes: list[NodeFacts], uuids: set[str] | None = None) -> Counter[str]:
    """Added up here, and not by the planner whose work it judges."""
    watts: Counter[str] = Counter()
    for node in nodes:
        used = (device for device in node.devices if uuids is None or device.uuid in uuids)
        watts[f"rack:{node.labels['rack']}"] += sum(WATTS[device.model] for device in used)
    return watts


def _arrivals(jobs: list[ShardDemand], gpus: int, seed: int) -> list[ShardDemand]:
    order = shuffled(list(map(asked_milli, jobs)), seed, gpus * WHOLE_MILLI * ARRIVED_PERCENT // 100)
    return [jobs[index] for index in order]


def _run(nodes: list[NodeFacts], arrivals: list[ShardDemand], limits: dict[str, int], *, obey: bool) -> Outcome:
    outcomes = offer_each(Setting(nodes, limits if obey else {}).planner(), arrivals)
    shares = [share for placement in outcomes if not isinstance(placement, str) for share in placement.devices]
    draw = _draw(nodes, {share.uuid for share in shares})
    return Outcome(
        [100 * draw[rack] / limit for rack, limit in limits.items()],
        sum(draw[rack] > limit for rack, limit in limits.items()),
        100 * sum(max(limit - draw[rack], 0) for rack, limit in limits.items()) / sum(limits.values()),
        sum(share.compute_milli for share in shares) / 10 / sum(len(node.devices) for node in nodes),
    )


def _plot(path: Path, obeying: Outcome, ignoring: Outcome) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for label, outcome, colour in (("Budgets ignored", ignoring, "#c0392b"), ("Rackwise", obeying, "#1f6fb2")):
        axes.plot(sorted(outcome.percent_of_limit), color=colour, label=f"{label}: {outcome.racks_over} racks over")
    axes.axhline(100, color="black", linewidth=0.8, linestyle="--", label="The rack's limit")
    axes.set(xlabel="Racks, from least to most loaded", ylabel="Booked power, % of the limit", ylim=(0, 180))
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--plot", type=Path, help="where to draw the first seed's racks")
    arguments = parser.parse_args()
    nodes = racked(read_nodes(trace_file("openb_node_list_gpu_node.csv")))
    jobs = [demand for _, demand in read_jobs(trace_file("openb_pod_list_default.csv"))]
    limits = {rack: watts * CAP_PERCENT // 100 for rack, watts in _draw(nodes).items()}
    gpus = sum(len(node.devices) for node in nodes)
    seeds = [_arrivals(jobs, gpus, seed) for seed in range(arguments.seeds)]
    obeying, ignoring = ([_run(nodes, arrivals, limits, obey=obey) for arrivals in seeds] for obey in (True, False))
    print(
        f"{len(limits)} racks capped at {CAP_PERCENT}%, {ARRIVED_PERCENT}% arrived: mean (range) of {len(seeds)} seeds."
    )
    print(f"{'':<17}{'racks over':>24}{'budget unbooked, %':>24}{'GPUs allocated, %':>24}")
    for label, outcomes in (("Rackwise", obeying), ("Budgets ignored", ignoring)):
        columns = (
            [getattr(each, name) for each in outcomes]
            for name in ("racks_over", "unbooked_percent", "allocated_percent")
        )
        print(
            f"{label:<17}"
            + "".join(f"{f'{statistics.mean(c):.2f} ({min(c):.4g} to {max(c):.4g})':>24}" for c in columns)
        )
    unbooked = statistics.mean(each.unbooked_percent for each in obeying)
    allocated = statistics.mean(each.allocated_percent for each in obeying)
    print(f"No rack over: {met(not any(each.racks_over for each in obeying))}.")
    print(f"At most {MOST_UNBOOKED_PERCENT:g}% unbooked: {met(unbooked <= MOST_UNBOOKED_PERCENT)}.")
    print(f"At least {LEAST_ALLOCATED_PERCENT:g}% allocated: {met(allocated >= LEAST_ALLOCATED_PERCENT)}.")
    if arguments.plot:
        _plot(arguments.plot, obeying[0], ignoring[0])


if __name__ == "__main__":
    main()
