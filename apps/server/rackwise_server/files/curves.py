"""The file of curves for `rackwise replay`: how fast each workload runs under each power cap."""

from pathlib import Path

from rackwise import limits
from rackwise.facts.names import quoted
from rackwise_cli.files.table import Row, read_table
from rackwise_cli.files.text import file_error
from rackwise_scheduler.replay.curves import Curve

MAX_CURVES, MAX_POINTS = 1000, 100
_MOST_THROUGHPUT = 10**15
_NOISE = 1.25
"""A measured figure can be a little above what is possible. One that is further off is in the wrong unit."""


def read_curves(path: Path) -> list[Curve]:
    points: dict[str, dict[int, tuple[float, float]]] = {}
    for row in read_table(path, ("workload", "gpu_power_cap", "throughput")):
        if not (name := row.text("workload")):
            raise row.error("workload is empty")
        of_workload = points.setdefault(name, {})
        if not (cap := row.number("gpu_power_cap", limits.MAX_NODE_WATTS)):
            raise row.error("gpu_power_cap is 0")
        if cap in of_workload:
            raise row.error(f"{quoted(name)} has two rows for {cap} W")
        of_workload[cap] = row.real("throughput", _MOST_THROUGHPUT), _draw(row, cap)
        if len(points) > MAX_CURVES or len(of_workload) > MAX_POINTS:
            raise row.error(f"the limits are {MAX_CURVES} workloads, of {MAX_POINTS} caps each")
    if not points:
        raise file_error(path, None, "has a header, but no curves")
    return [_curve(path, name, of_workload) for name, of_workload in points.items()]


def _draw(row: Row, cap: int) -> float:
    """A card with no figure is taken to draw all that it may."""
    watts = row.real("power_per_gpu", limits.MAX_NODE_WATTS) if row.text("power_per_gpu") else cap
    if watts > _NOISE * cap:
        raise row.error(f"power_per_gpu is {watts:g} W under a cap of {cap} W; give the draw of one card")
    return watts


def _curve(path: Path, name: str, points: dict[int, tuple[float, float]]) -> Curve:
    caps = sorted(points)
    full_watts, full_speed = caps[-1], points[caps[-1]][0]
    if len(caps) < 2:
        raise file_error(path, None, f"has only one cap for {quoted(name)}, and a curve needs two")
    if not full_speed:
        raise file_error(path, None, f"gives {quoted(name)} no throughput at its highest cap, {full_watts} W")
    if fast := [cap for cap in caps if points[cap][0] > _NOISE * full_speed]:
        more = f"more throughput at {fast[0]} W than at {full_watts} W"
        raise file_error(path, None, f"gives {quoted(name)} {more}; give the work in a second, not the time of a step")
    return Curve(
        name,
        tuple(cap / full_watts for cap in caps),
        tuple(points[cap][0] / full_speed for cap in caps),
        tuple(points[cap][1] / full_watts for cap in caps),
    )
