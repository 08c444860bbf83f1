"""Inventory's gauges: nodes, the health of their GPUs, and each GPU's newest reading."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping

from rackwise.runtime.telemetry.metrics.gauges import Gauge, Labels, Sample, flag, in_turns, word
from rackwise.v1 import device_pb2 as pb
from rackwise.v1.inventory_pb2 import NODE_STATE_READY, NODE_STATE_RETIRED, NODE_STATE_SILENT, Node
from rackwise_inventory.readings import Readings
from rackwise_inventory.repair_limit import RepairLimit

NODES = Gauge("rackwise.nodes", "Nodes that are ready, or silent.")
NODE_SILENT = Gauge("rackwise.node.silent", "1 for each node whose heartbeats have stopped.")
NODE_FAULTY = Gauge("rackwise.node.faulty", "1 for each node whose host has a fault, or whose RDMA ports are down.")
VERSIONS = Gauge("rackwise.node.versions", "Nodes by the release that they run.")
REPAIR_LIMIT = Gauge("rackwise.repair.limit", "How many nodes checks and repairs may take out of service at once.")
CHECKS_BEHIND = Gauge("rackwise.checks.behind", "1 while more nodes await checks than the limit has room for.")
REPAIR_NODES = Gauge("rackwise.repair.nodes", "Nodes that checks and repairs have taken out, or want to.")
GPUS = Gauge("rackwise.gpus", "GPUs by health. That of a silent node's is unknown.")
GPU_FAULTY = Gauge("rackwise.gpu.faulty", "1 for each GPU that is unhealthy, quarantined or missing.")
TEMPERATURE = Gauge("rackwise.gpu.temperature", "A GPU's temperature.", "Cel")
UTILIZATION = Gauge("rackwise.gpu.utilization", "The part of the time for which a GPU was busy.", "1")
MEMORY_USED = Gauge("rackwise.gpu.memory_used", "A GPU's memory in use.", "By")
POWER = Gauge("rackwise.gpu.power", "What a GPU draws.", "W")
POWER_LIMIT = Gauge("rackwise.gpu.power_limit", "The power limit that a GPU enforces.", "W")
THROTTLED = Gauge("rackwise.gpu.throttled", "1 for each GPU that is slowing itself down.")

_FAULTS = ("unhealthy", "quarantined", "missing")
_HEALTH = {number: word(name, "HEALTH_") for name, number in pb.Health.items()}
_MIB = 1 << 20


async def inventory_gauges(nodes: Mapping[str, Node], readings: Readings, limit: RepairLimit) -> AsyncIterator[Sample]:
    yield REPAIR_LIMIT, limit.most, {}
    yield CHECKS_BEHIND, int(limit.is_behind), {}
    for name, names in limit.by_state().items():
        yield REPAIR_NODES, len(names), {"state": name}
    versions: Counter[str] = Counter()
    node_counts: Counter[tuple[int, str]] = Counter()
    gpu_counts: Counter[tuple[str, str, str]] = Counter()
    async for node in in_turns(nodes.values()):
        if node.state == NODE_STATE_RETIRED:
            continue
        node_counts[node.state, flag(node.simulated)] += 1
        versions[node.version or "unknown"] += 1
        for kind in ["host"] * bool(node.host_faults) + ["rdma"] * bool(node.rdma_fault):
            yield NODE_FAULTY, 1, {"node": node.name, "kind": kind}
        if node.state == NODE_STATE_SILENT:
            yield NODE_SILENT, 1, {"node": node.name, "simulated": flag(node.simulated)}
        newest = readings.by_node.get(node.name)
        reading_of = {each.device_uuid: each for each in newest.readings} if newest else {}
        for device in node.devices:
            if device.state == pb.DEVICE_STATE_RETIRED:
                continue
            health, labels = _health(node, device), {"node": node.name, "gpu": device.uuid}
            labels["simulated"] = flag(device.simulated)
            gpu_counts[device.model, health, labels["simulated"]] += 1
            if health in _FAULTS:
                yield GPU_FAULTY, 1, labels | {"health": health}
            if health != "missing" and (reading := reading_of.get(device.uuid)):
                for sample in _read(reading, labels):
                    yield sample
    for simulated in {simulated for _, simulated in node_counts}:
        for state, name in ((NODE_STATE_READY, "ready"), (NODE_STATE_SILENT, "silent")):
            yield NODES, node_counts[state, simulated], {"state": name, "simulated": simulated}
    for version, count in versions.items():
        yield VERSIONS, count, {"version": version}
    for (model, health, simulated), count in gpu_counts.items():
        yield GPUS, count, {"model": model, "health": health, "simulated": simulated}


def _health(node: Node, device: pb.Device) -> str:
    if device.state == pb.DEVICE_STATE_MISSING:
        return "missing"
    # A quarantine lasts until an operator clears it. The rest is only as good as the node's last word.
    is_known = node.state == NODE_STATE_READY or device.health == pb.HEALTH_QUARANTINED
    return _HEALTH.get(device.health, "unknown") if is_known and device.health else "unknown"


def _read(reading: pb.Reading, labels: Labels) -> Iterator[Sample]:
    if reading.HasField("temperature_celsius"):
        yield TEMPERATURE, reading.temperature_celsius, labels
    if reading.HasField("utilization_percent"):
        yield UTILIZATION, reading.utilization_percent / 100, labels
    if reading.HasField("memory_used_mib"):
        yield MEMORY_USED, reading.memory_used_mib * _MIB, labels
    if reading.HasField("power_watts"):
        yield POWER, reading.power_watts, labels
    if reading.HasField("power_limit_watts"):
        yield POWER_LIMIT, reading.power_limit_watts, labels
    if reading.throttles:
        yield THROTTLED, 1, labels
