"""The one status of a node, a GPU or a domain. These rules read only what every role is shown, so all see the same."""

from collections.abc import Iterator
from typing import NamedTuple

from rackwise.v1 import device_pb2 as devices
from rackwise.v1.device_pb2 import Device
from rackwise.v1.facility_pb2 import Domain
from rackwise.v1.inventory_pb2 import NODE_STATE_RETIRED, NODE_STATE_SILENT, Node
from rackwise.v1.maintenance_pb2 import Obstacles


class Status(NamedTuple):
    """A badge's text and tone, and a sentence that explains it."""

    word: str
    tone: str
    why: str = ""


READY = Status("Ready", "good")
_UNKNOWN = Status("Unknown", "warn", "The scheduler has not said whether it takes jobs.")
_OF_HEALTH = {
    devices.HEALTH_HEALTHY: Status("Healthy", "good"),
    devices.HEALTH_UNHEALTHY: Status("Unhealthy", "warn"),
    devices.HEALTH_QUARANTINED: Status("Quarantined", "bad"),
}


def node_status(node: Node, obstacles: Obstacles | None) -> Status:
    """`obstacles` is None where the scheduler gave none."""
    return next(_of_node(node, obstacles), READY)


def domain_status(domain: Domain, obstacles: Obstacles | None) -> Status:
    return next(_of_domain(domain, obstacles), READY)


def device_status(device: Device, node: Node, obstacles: Obstacles | None) -> Status:
    if device.state == devices.DEVICE_STATE_MISSING:
        return Status("Missing", "bad", "Its node no longer reports it.")
    status = _OF_HEALTH.get(device.health, Status("Unknown", "warn"))
    # A quarantine stands until it is cleared. Any other health is only as good as the last heartbeat.
    if node.state in (NODE_STATE_SILENT, NODE_STATE_RETIRED) and device.health != devices.HEALTH_QUARANTINED:
        return Status("Unknown", "warn", "Its node does not report.")
    if status.tone == "good" and obstacles and device.uuid in obstacles.offline_device_uuids:
        return Status("Offline", "warn")
    return status


def _of_node(node: Node, obstacles: Obstacles | None) -> Iterator[Status]:
    """All that is so, with the gravest first."""
    if node.state == NODE_STATE_RETIRED:
        yield Status("Retired", "", "An operator took it out of the fleet.")
    if obstacles and obstacles.unpowered:
        yield Status("No power", "bad", "Every feed of it is marked down.")
    if node.state == NODE_STATE_SILENT:
        yield Status("Silent", "bad", "Its heartbeats have stopped. It keeps its jobs, and takes no new ones.")
    if obstacles is None:
        yield _UNKNOWN
        return
    yield from _out_of_service(obstacles)
    if node.observe_only:
        yield Status("Observe only", "", "It reports its hardware, and takes no jobs.")
    gpus = [each for each in node.devices if each.state != devices.DEVICE_STATE_RETIRED]
    out = sum(device_status(each, node, obstacles).tone != "good" for each in gpus)
    if out and out == len(gpus):
        yield Status("No GPU in service", "bad", "None of its GPUs takes jobs.")
    yield from _without_headroom(obstacles)
    if obstacles.in_repair:
        yield Status("In repair", "warn", "A repair of its faulty GPUs is under way.")
    if out:
        yield Status("Degraded", "warn", f"{out} of its {len(gpus)} GPUs {'takes' if out == 1 else 'take'} no jobs.")


def _of_domain(domain: Domain, obstacles: Obstacles | None) -> Iterator[Status]:
    if domain.HasField("outage"):
        yield Status("Down", "bad", _because("It is marked down", domain.outage.reason))
    if obstacles is None:
        yield _UNKNOWN
        return
    if obstacles.unpowered:
        yield Status("No power", "bad", "Every feed of its nodes is marked down.")
    if domain.name in obstacles.over_limit_domains:
        yield Status("Over its limit", "bad", "It takes no new jobs until it is back within its limit.")
    if obstacles.silent:
        yield Status("Silent", "bad", "The heartbeats of all its nodes have stopped.")
    yield from _out_of_service(obstacles)
    yield from _without_headroom(obstacles)
    if obstacles.curtailed:
        yield Status("Curtailed", "warn", "A curtailment lowers what it may draw.")
    if not domain.nodes:
        yield Status("Empty", "", "No node is in it.")


def _out_of_service(obstacles: Obstacles) -> Iterator[Status]:
    causes = [_because("It was taken offline", obstacles.offline_reason)] if obstacles.offline else []
    causes += (_because(f"A hold is on {name}", why) for name, why in sorted(obstacles.held_domains.items()))
    why = " ".join(causes)
    if obstacles.drain and obstacles.occupied:
        yield Status("Draining", "warn", f"{why} Its jobs have not all left.")
    if obstacles.drain:
        yield Status("Drained", "warn", why)
    if obstacles.offline:
        yield Status("Offline", "warn", why)
    if obstacles.held_domains:
        yield Status("On hold", "warn", why)


def _without_headroom(obstacles: Obstacles) -> Iterator[Status]:
    for domain in obstacles.over_limit_domains:
        yield Status("No headroom", "warn", f"It takes no new jobs while {domain} is over its limit.")


def _because(what: str, reason: str) -> str:
    return f"{what}: {reason.rstrip('.')}." if reason else f"{what}."
