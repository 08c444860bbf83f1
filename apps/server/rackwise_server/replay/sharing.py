"""How much more work a fleet would do if its budgets shared power, and with more servers under the same budgets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from statistics import fmean

import numpy as np

from rackwise import InvalidArgumentError, limits
from rackwise.facts.domains import domains_of
from rackwise.facts.watts import DEFAULT_FLOOR_PERCENT
from rackwise.units import format_watts
from rackwise_cli.output import print_table
from rackwise_scheduler.planner import DeviceDemand, JobDemand, NodeFacts, ShardDemand
from rackwise_scheduler.replay.curves import Curve
from rackwise_scheduler.replay.packing import Setting
from rackwise_scheduler.replay.shared_power import WARM_UP_SECONDS, Floor

SECONDS = 900


@dataclass(frozen=True, slots=True)
class Report:
    """One way to run the fleet, as a mean over the seeds."""

    setting: str
    nodes: int
    gpus: int
    gpus_in_use: int
    work: float  # In cards at full speed, all the time.
    work_ratio: float
    job_speed: float  # Of a busy job, against full power.
    mean_draw_watts: int


def settings_to_try(setting: Setting, more_percents: Sequence[int], floor_percent: int | None) -> dict[str, Setting]:
    if not setting.limits_watts:
        raise InvalidArgumentError("--curves needs a power budget: give the fleet file one, or try --budget rack=60%")
    for node in setting.nodes:
        if any(not card.power_limit_watts for card in node.devices):
            raise InvalidArgumentError(f"--curves needs a power_limit_watts for the GPUs of node {node.name}")
    if not any(card.least_power_watts for node in _under_budgets(setting) for card in node.devices):
        raise InvalidArgumentError("--curves needs cards that can be capped: give the nodes a min_power_limit_watts")
    floors = {
        domain: floor_percent or setting.floor_percents.get(domain, DEFAULT_FLOOR_PERCENT)
        for domain in setting.limits_watts
    }
    shared = replace(setting, floor_percents=floors)
    more = {f"shared, {percent}% more servers": _with_more_servers(shared, percent) for percent in more_percents}
    return {"booked in full": replace(setting, floor_percents={}), "shared": shared, **more}


def reports(
    settings: dict[str, Setting],
    curves: Sequence[Curve],
    job_gpus: int,
    busy: float,
    seeds: Sequence[int],
    advance: Callable[[], None],
) -> Iterator[Report]:
    base = None
    for name, setting in settings.items():
        runs = []
        for seed in seeds:
            runs.append(_run(setting, curves, job_gpus, busy, seed))
            advance()
        in_use, speed, draw_watts = (fmean(column) for column in zip(*runs, strict=True))
        # How busy the jobs happen to be differs from run to run, and is no merit of a setting.
        work = in_use * speed * busy
        base = work if base is None else base
        ratio = round(work / base, 3) if base else 0.0
        yield Report(
            name,
            len(setting.nodes),
            setting.gpus,
            round(in_use),
            round(work, 1),
            ratio,
            round(speed, 3),
            round(draw_watts),
        )


def print_reports(found: Sequence[Report], job_gpus: int, busy: float) -> None:
    size = f"{job_gpus} GPU{'s' * (job_gpus > 1)}"
    print(f"Jobs of {size} that are busy {busy:.0%} of the time. Work is in GPUs at full speed.\n")
    rows = (
        (
            each.setting,
            each.nodes,
            f"{each.gpus_in_use} of {each.gpus}",
            f"{each.job_speed:.0%}" * bool(each.gpus_in_use),
            f"{each.work:.1f}",
            f"{each.work_ratio:.2f}" * bool(found[0].work),
            format_watts(each.mean_draw_watts),
        )
        for each in found
    )
    print_table(("power", "nodes", "gpus in use", "job speed", "work", "ratio", "mean draw"), rows)


def _run(setting: Setting, curves: Sequence[Curve], job_gpus: int, busy: float, seed: int) -> tuple[int, float, float]:
    pools = [pool.name for pool in setting.pools] if setting.pools else [""]
    pools += ["default"] * (pools != [""] and "default" not in pools)
    most_gpus = max(len(node.devices) for node in setting.nodes)
    nodes = -(-job_gpus // most_gpus)
    jobs = [
        JobDemand(ShardDemand((DeviceDemand("gpu", -(-job_gpus // nodes), pool=pool),), pool=pool), nodes)
        for pool in pools
    ]
    floor = Floor(setting, islice(cycle(jobs), len(jobs) * (setting.gpus // job_gpus + 1)), curves, seed)
    work = busy_gpus = draw_watts = 0.0
    for second in floor.run(busy, SECONDS):
        if second.time >= WARM_UP_SECONDS:
            work, busy_gpus = work + second.work, busy_gpus + np.count_nonzero(second.is_busy)
            draw_watts += second.draw_watts.sum() / SECONDS
    in_use = int(np.count_nonzero(floor.is_held))
    return in_use, work / busy_gpus if busy_gpus else 0.0, draw_watts + sum(node.idle_watts for node in setting.nodes)


def _under_budgets(setting: Setting) -> list[NodeFacts]:
    return [node for node in setting.nodes if setting.limits_watts.keys() & domains_of(node.labels)]


def _with_more_servers(setting: Setting, percent: int) -> Setting:
    """Copies of the nodes that are under a budget, beside them. Each set of nodes in the same domains grows alike."""
    neighbours: dict[tuple[str, ...], list[NodeFacts]] = {}
    for node in _under_budgets(setting):
        neighbours.setdefault(domains_of(node.labels), []).append(node)
    nodes = list(setting.nodes)
    for alike in neighbours.values():
        for number, node in enumerate(islice(cycle(alike), -(-len(alike) * percent // 100))):
            name = f"{node.name}+{number}"
            cards = tuple(replace(card, uuid=f"{name}/{index}") for index, card in enumerate(node.devices))
            nodes.append(replace(node, name=name, devices=cards))
    if len(nodes) > limits.MAX_NODES:
        raise InvalidArgumentError(
            f"--more-servers {percent}% makes {len(nodes)} nodes; the limit is {limits.MAX_NODES}"
        )
    return replace(setting, nodes=nodes)
