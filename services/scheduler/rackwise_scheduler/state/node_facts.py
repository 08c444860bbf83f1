"""Turns inventory's messages into the planner's facts."""

from rackwise.v1 import device_pb2 as pb
from rackwise.v1.inventory_pb2 import NODE_STATE_READY, NODE_STATE_RETIRED, Node
from rackwise_scheduler.planner.facts import DeviceFacts, NodeFacts

_NOT_HEALTHY = {pb.HEALTH_UNHEALTHY: "is unhealthy", pb.HEALTH_QUARANTINED: "is quarantined"}
_SCORE_PER_KIND = 100


def node_facts(node: Node) -> NodeFacts:
    # Among equals the planner takes the first, and neighbours on the bus are the likeliest to be well connected.
    devices = sorted(node.devices, key=lambda device: (device.pci_address, device.uuid))
    return NodeFacts(
        name=node.name,
        cpu_milli=node.cpu_milli,
        host_memory_mib=node.host_memory_mib,
        devices=tuple(map(_device_facts, devices)),
        labels=dict(node.labels),
        idle_watts=node.idle_watts,
        silent=node.state != NODE_STATE_READY,
        retired=node.state == NODE_STATE_RETIRED,
        observe_only=node.observe_only,
        simulated=node.simulated,
    )


def _device_facts(device: pb.Device) -> DeviceFacts:
    unhealthy = ""
    if device.health != pb.HEALTH_HEALTHY:
        unhealthy = _NOT_HEALTHY.get(device.health, "has unknown health")
        unhealthy += f" ({device.health_reason})" if device.health_reason else ""
    foreign = device.foreign_use
    return DeviceFacts(
        uuid=device.uuid,
        model=device.model,
        memory_mib=device.grantable_memory_mib or device.memory_mib or None,
        power_limit_watts=device.power_limit_watts or None,
        least_power_watts=device.min_power_limit_watts or None if device.power_cappable else None,
        supports_mps=device.supports_mps,
        mig_enabled=device.mig.enabled,
        missing=device.state == pb.DEVICE_STATE_MISSING,
        retired=device.state == pb.DEVICE_STATE_RETIRED,
        unhealthy=unhealthy,
        foreign_processes=foreign.processes,
        foreign_memory_mib=foreign.memory_mib if foreign.HasField("memory_mib") else None,
        unmarked_mib={use.allocation_id: use.memory_mib or None for use in device.unmarked_use},
        link_scores={link.peer_uuid: link.kind * _SCORE_PER_KIND + link.lanes for link in device.links},
        simulated=device.simulated,
    )
