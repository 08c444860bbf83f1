"""The node and job lists of `rackwise replay`, in the columns of Alibaba's public GPU trace."""

from pathlib import Path

from rackwise import limits
from rackwise_cli.files.table import Row, read_table
from rackwise_cli.files.text import file_error
from rackwise_scheduler.planner.demand import WHOLE_MILLI, DeviceDemand, ShardDemand
from rackwise_scheduler.planner.facts import DeviceFacts, NodeFacts


def read_nodes(path: Path) -> list[NodeFacts]:
    """A device's id is its index on its node, after the node's name."""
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
        nodes[name] = NodeFacts(
            name,
            row.number("cpu_milli", limits.MAX_CPU_MILLI),
            row.number("memory_mib", limits.MAX_HOST_MEMORY_MIB),
            tuple(DeviceFacts(f"{name}/{index}", row.text("model"), simulated=True) for index in range(gpus)),
            simulated=True,
        )
    if not nodes:
        raise file_error(path, None, "has a header, but no nodes")
    return list(nodes.values())


def read_jobs(path: Path) -> list[tuple[str, ShardDemand]]:
    rows = read_table(path, ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"))
    return [(_name(row, "name"), _demand(row)) for row in rows]


def _name(row: Row, column: str) -> str:
    if not row.text(column):
        raise row.error(f"{column} is empty")
    return row.text(column)


def _demand(row: Row) -> ShardDemand:
    requests: tuple[DeviceDemand, ...] = ()
    if gpus := row.number("num_gpu", limits.MAX_GPUS_ASKED):
        milli = row.number("gpu_milli", WHOLE_MILLI)
        if not milli:
            raise row.error(f"gpu_milli is 0, but num_gpu is {gpus}")
        models = tuple(sorted({model.strip() for model in row.text("gpu_spec").split("|")} - {""}))
        requests = (DeviceDemand("gpu", gpus, models, compute_milli=milli % WHOLE_MILLI),)
    most = limits.MAX_AMOUNT_ASKED
    return ShardDemand(requests, row.number("cpu_milli", most), row.number("memory_mib", most))
