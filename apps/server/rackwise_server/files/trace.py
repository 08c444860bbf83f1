"""The node and job lists of `rackwise replay`, in the columns of Alibaba's and Microsoft's public GPU traces."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from rackwise import InvalidArgumentError, limits
from rackwise.facts.names import nearest, quoted
from rackwise_cli.files.table import Row, read_table
from rackwise_cli.files.text import file_error
from rackwise_scheduler.planner import (
    DEFAULT_POOL,
    PROFILE_NAME,
    TIERS,
    WHOLE_MILLI,
    DeviceDemand,
    DeviceFacts,
    JobDemand,
    MigWant,
    NodeFacts,
    ShardDemand,
)
from rackwise_scheduler.replay.timed import TimedJob

_UNIFORM = re.compile(r"([0-9]{1,6})x([0-9]{1,3})")
_SUMMARY_WORDS = ("total", "totals", "sum", "grand total")
_LATEST_SECONDS = 4_000_000_000


def read_nodes(path: Path) -> list[NodeFacts]:
    """A device's id is its index on its node, after the node's name."""
    if (uniform := _UNIFORM.fullmatch(str(path))) and not path.exists():
        return _uniform_nodes(*map(int, uniform.groups()))
    nodes: dict[str, NodeFacts] = {}
    for row in read_table(path, ("sn", "cpu_milli", "memory_mib", "gpu", "model")):
        name = _name(row, "sn")
        if name in nodes:
            raise row.error(f"there are two nodes named {name}")
        if len(nodes) == limits.MAX_NODES:
            raise row.error(f"the fleet passes the limit of {limits.MAX_NODES} nodes")
        gpus = row.number("gpu", limits.MAX_DEVICES_PER_NODE)
        if gpus and not row.text("model"):
            raise row.error(f"model is empty, but gpu is {gpus}")
        host = row.number("cpu_milli", limits.MAX_CPU_MILLI), row.number("memory_mib", limits.MAX_HOST_MEMORY_MIB)
        nodes[name] = _node(name, *host, gpus, row.text("model"))
    if not nodes:
        raise file_error(path, None, "has a header, but no nodes")
    return list(nodes.values())


def read_jobs(path: Path, pools: Collection[str] = ()) -> list[tuple[str, ShardDemand]]:
    """`pools` names those of the fleet, if it has any but the default one."""
    rows = read_table(path, ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"))
    return [(_name(row, "name"), _demand(row, pools)) for row in rows]


def read_timed_jobs(path: Path, node_gpus: int, pools: Collection[str] = (), *, bounded: bool) -> list[TimedJob]:
    """A job of more GPUs than the largest node has is spread evenly over the fewest nodes."""
    jobs, rows = [], list(read_table(path, ("num_gpu",)))
    for row, (submit_seconds, run_seconds) in zip(rows, _times(rows), strict=True):
        max_seconds = row.seconds("max_duration_s", _LATEST_SECONDS) if row.text("max_duration_s") else None
        if bounded and "max_duration_s" not in row.cells:
            max_seconds = run_seconds
        shard, gpus = _demand(row, pools, partial=True), row.number("num_gpu", limits.MAX_GPUS_ASKED)
        nodes = -(-gpus // node_gpus) if gpus > node_gpus > 0 else 1
        demand = JobDemand(shard, nodes).with_each_request(count=-(-gpus // nodes))
        name, tenant = row.text("name") or f"line {row.line}", row.text("tenant") or row.text("vc") or "default"
        jobs.append(TimedJob(name, tenant, demand, submit_seconds, run_seconds, max_seconds if bounded else None))
    return jobs


def _times(rows: Sequence[Row]) -> Iterator[tuple[int, int]]:
    """When each job arrives, and how long it runs. A blank means that it began before the trace, or outlasted it."""
    given = list(map(_given_times, rows))
    first = min((time for arrival, end, _ in given for time in (arrival, end) if time is not None), default=0)
    arrivals = [first if arrival is None else arrival for arrival, _, _ in given]
    ends = [end if run is None else arrival + run for arrival, (_, end, run) in zip(arrivals, given, strict=True)]
    last = max((*arrivals, *filter(None, ends)), default=0)
    for row, arrival, end in zip(rows, arrivals, ends, strict=True):
        if end is not None and end < arrival:
            raise row.error("deletion_time is before creation_time")
        yield arrival, (last if end is None else end) - arrival


def _given_times(row: Row) -> tuple[int | None, int | None, int | None]:
    """Its arrival, and either its end or how long it runs."""
    if next(iter(row.cells.values())).lower().rstrip(":") in _SUMMARY_WORDS:
        raise row.error("is a row of totals, and not a job; delete it")
    if "creation_time" in row.cells:
        return row.seconds("creation_time", _LATEST_SECONDS), row.seconds("deletion_time", _LATEST_SECONDS), None
    return row.seconds("submit_s", _LATEST_SECONDS), None, row.seconds("duration_s", _LATEST_SECONDS)


def _uniform_nodes(count: int, gpus: int) -> list[NodeFacts]:
    if not (0 < count <= limits.MAX_NODES and 0 < gpus <= limits.MAX_DEVICES_PER_NODE):
        raise InvalidArgumentError(
            f"--nodes is {count}x{gpus}; the limits are 1 to {limits.MAX_NODES} nodes of 1 to "
            f"{limits.MAX_DEVICES_PER_NODE} GPUs"
        )
    names = (f"n{number:0{len(str(count))}}" for number in range(1, count + 1))
    return [_node(name, limits.MAX_CPU_MILLI, limits.MAX_HOST_MEMORY_MIB, gpus, "GPU") for name in names]


def _node(name: str, cpu_milli: int, host_memory_mib: int, gpus: int, model: str) -> NodeFacts:
    devices = tuple(DeviceFacts(f"{name}/{index}", model, simulated=True) for index in range(gpus))
    return NodeFacts(name, cpu_milli, host_memory_mib, devices, simulated=True)


def _name(row: Row, column: str) -> str:
    if not row.text(column):
        raise row.error(f"{column} is empty")
    return row.text(column)


def _demand(row: Row, pools: Collection[str], *, partial: bool = False) -> ShardDemand:
    """`partial` allows a trace of whole GPUs alone."""

    def number(column: str, most: int, otherwise: int) -> int:
        return otherwise if partial and column not in row.cells else row.number(column, most)

    requests: tuple[DeviceDemand, ...] = ()
    pool = (row.text("pool") or DEFAULT_POOL) if pools else ""
    if pools and pool not in pools:
        raise row.error(f"pool is {quoted(pool)}, which the fleet does not have{nearest(pool, pools)}")
    if gpus := row.number("num_gpu", limits.MAX_GPUS_ASKED):
        milli = number("gpu_milli", WHOLE_MILLI, WHOLE_MILLI)
        if not milli:
            raise row.error(f"gpu_milli is 0, but num_gpu is {gpus}")
        models = tuple(sorted({model.strip() for model in row.text("gpu_spec").split("|")} - {""}))
        requests = (DeviceDemand("gpu", gpus, models, compute_milli=milli % WHOLE_MILLI, mig=_mig(row), pool=pool),)
    most = limits.MAX_AMOUNT_ASKED
    return ShardDemand(requests, number("cpu_milli", most, 0), number("memory_mib", most, 0), pool=pool)


def _mig(row: Row) -> MigWant | None:
    name = row.text("mig_profile").lower()
    if name and name not in TIERS and not PROFILE_NAME.fullmatch(name):
        raise row.error(f"mig_profile is {quoted(name)}, but must be like 3g.40gb, or one of {', '.join(TIERS)}")
    return MigWant(name) if name else None
