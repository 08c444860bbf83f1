"""Turns inventory's messages into the planner's facts."""

from collections.abc import Mapping
from functools import lru_cache
from sys import intern
from types import MappingProxyType
from typing import NamedTuple

from rackwise.facts.names import clipped
from rackwise.limits import MAX_MIG_POSITIONS, MAX_MPS_CLIENTS
from rackwise.repairs import takes_whole_node
from rackwise.v1 import device_pb2 as pb
from rackwise.v1.inventory_pb2 import HOST_DRAW_BASIS_ESTIMATED, NODE_STATE_READY, NODE_STATE_RETIRED, Node
from rackwise_scheduler.planner import DeviceFacts, Geometry, Instance, NodeFacts, Profile

_NOT_HEALTHY = {pb.HEALTH_UNHEALTHY: "is unhealthy", pb.HEALTH_QUARANTINED: "is quarantined"}
_SCORE_PER_KIND = 100
_NONE: Mapping[str, int] = MappingProxyType({})


class _MigFacts(NamedTuple):
    geometry: Geometry | None
    enabled: bool
    manageable: bool
    switch_obstacle: str
    instances: tuple[Instance, ...]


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
        idle_watts_estimated=node.idle_watts_basis == HOST_DRAW_BASIS_ESTIMATED,
        awaits_reboot=node.HasField("repair") and takes_whole_node(node.repair),
        rdma_fault=node.rdma_fault,
    )


def _device_facts(device: pb.Device) -> DeviceFacts:
    unhealthy = "" if device.health == pb.HEALTH_HEALTHY else _NOT_HEALTHY.get(device.health, "has unknown health")
    foreign, mig, state = device.foreign_use, _mig_facts(device.mig.SerializeToString()), device.state
    unmarked, links, runtimes = device.unmarked_use, device.links, device.runtimes
    return DeviceFacts(
        uuid=intern(device.uuid),
        model=intern(device.model),
        memory_mib=device.grantable_memory_mib or device.memory_mib or None,
        power_limit_watts=device.power_limit_watts or None,
        least_power_watts=device.min_power_limit_watts or None if device.power_cappable else None,
        supports_mps=device.supports_mps,
        mps_client_limit=min(max(device.mps_client_limit, 0) or MAX_MPS_CLIENTS, MAX_MPS_CLIENTS),
        supports_time_slicing=device.supports_time_slicing,
        mig_geometry=mig.geometry,
        mig_enabled=mig.enabled,
        mig_manageable=mig.manageable,
        mig_switch_obstacle=mig.switch_obstacle,
        mig_instances=mig.instances,
        missing=state == pb.DEVICE_STATE_MISSING,
        retired=state == pb.DEVICE_STATE_RETIRED,
        unhealthy=unhealthy,
        health_reason=device.health_reason if unhealthy else "",
        foreign_processes=foreign.processes,
        foreign_memory_mib=foreign.memory_mib if foreign.HasField("memory_mib") else None,
        unmarked_mib={use.allocation_id: use.memory_mib or None for use in unmarked} if unmarked else _NONE,
        link_scores={link.peer_uuid: link.kind * _SCORE_PER_KIND + link.lanes for link in links} if links else _NONE,
        simulated=device.simulated,
        quarantined=device.health == pb.HEALTH_QUARANTINED,
        is_gpu=device.kind in ("", "gpu"),
        runtimes=tuple(map(intern, runtimes)) if runtimes else (),
        supports_swapping=device.supports_swapping,
        supports_spill=device.supports_spill,
        vendor=intern(device.vendor),
    )


@lru_cache(maxsize=256)  # Nearly all cards of a model report the same.
def _mig_facts(body: bytes) -> _MigFacts:
    mig = pb.Mig.FromString(body)
    obstacle = "" if mig.switchable else clipped(mig.switch_obstacle) or "its node does not switch the mode"
    instances = tuple(
        Instance(
            each.profile,
            each.start if each.HasField("start") and 0 <= each.start < MAX_MIG_POSITIONS else None,
            each.foreign,
        )
        for each in mig.instances
    )
    return _MigFacts(_geometry(mig), mig.enabled, mig.manageable, obstacle, instances)


def _geometry(mig: pb.Mig) -> Geometry | None:
    profiles = tuple(
        Profile(
            each.name,
            each.compute_slices,
            each.memory_mib or None,
            each.max_instances,
            tuple(each.placement_starts),
            each.placement_size,
        )
        for each in mig.profiles
        if _can_be_placed(each)
    )
    return _shared(Geometry(profiles)) if profiles else None


def _can_be_placed(profile: pb.MigProfile) -> bool:
    starts, size = profile.placement_starts, profile.placement_size
    counts_are_sane = min(size, profile.compute_slices, profile.max_instances) > 0 and profile.memory_mib >= 0
    return counts_are_sane and bool(starts) and min(starts) >= 0 and max(starts) + size <= MAX_MIG_POSITIONS


@lru_cache(maxsize=256)
def _shared(geometry: Geometry) -> Geometry:
    """One object for all the cards of a model."""
    return geometry
