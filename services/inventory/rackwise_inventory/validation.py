"""What a node may report about itself."""

from rackwise import limits
from rackwise.errors import invalid_field
from rackwise.facts.domains import check_location
from rackwise.facts.names import check_count, check_labels, check_name, check_range, check_text
from rackwise.facts.runtimes import MAX_RUNTIMES_PER_DEVICE, parse_runtime
from rackwise.repairs import MAX_CHECK_STEPS, fault_id_of
from rackwise.v1.check_pb2 import Check, Repair
from rackwise.v1.device_pb2 import HEALTH_QUARANTINED, HEALTH_UNSPECIFIED, Device, Health, LinkKind, Mig
from rackwise.v1.inventory_pb2 import Node, NodeBeat

_DEVICE_TEXTS = ("vendor", "model", "architecture", "pci_address", "driver_version", "cuda_version", "health_reason")
_MAX_NOTES = 16
_MAX_LANES = 1024
_MAX_MIG_ENTRIES = 64
_BEST_LINK = max(LinkKind.values())
_MAX_BEAT_BYTES = 16 << 10


def check_report(node: Node) -> None:
    if (size := node.ByteSize()) > limits.MAX_NODE_BYTES:
        raise invalid_field("node", f"has {size} bytes; the limit is {limits.MAX_NODE_BYTES}")
    check_name("node.name", node.name)
    check_text("node.host_id", node.host_id)
    check_text("node.boot_id", node.boot_id)
    check_text("node.instance_id", node.instance_id)
    check_range("node.processors", node.processors, limits.MAX_CPU_MILLI // 1000)
    check_range("node.cpu_milli", node.cpu_milli, limits.MAX_CPU_MILLI)
    check_range("node.host_memory_mib", node.host_memory_mib, limits.MAX_HOST_MEMORY_MIB)
    check_range("node.idle_watts", node.idle_watts, limits.MAX_NODE_WATTS)
    check_labels("node.reported_labels", node.reported_labels)
    check_location("node.reported_labels", node.reported_labels)
    check_text("node.version", node.version, limits.MAX_NAME_CHARS)
    check_text("node.rdma_fault", node.rdma_fault)
    _check_repair("node.repair", node.repair)
    for field in ("detection_notes", "confinement_gaps", "host_faults"):
        check_count(f"node.{field}", getattr(node, field), _MAX_NOTES)
        for note in getattr(node, field):
            check_text(f"node.{field}", note)
    check_count("node.devices", node.devices, limits.MAX_DEVICES_PER_NODE)
    seen = set()
    for index, device in enumerate(node.devices):
        _check_device(f"node.devices[{index}]", device)
        if device.uuid in seen:
            raise invalid_field(f"node.devices[{index}].uuid", f"repeats {device.uuid}")
        seen.add(device.uuid)


def check_beat(field: str, beat: NodeBeat) -> None:
    check_count(f"{field}.readings", beat.readings, limits.MAX_DEVICES_PER_NODE)
    if (size := beat.ByteSize()) > _MAX_BEAT_BYTES:
        raise invalid_field(field, f"has {size} bytes; the limit is {_MAX_BEAT_BYTES}")
    for reading in beat.readings:
        check_range(f"{field}.readings.power_watts", reading.power_watts, limits.MAX_NODE_WATTS)


def _check_device(field: str, device: Device) -> None:
    check_name(f"{field}.uuid", device.uuid)
    for name in _DEVICE_TEXTS:
        check_text(f"{field}.{name}", getattr(device, name))
    if device.kind:
        check_name(f"{field}.kind", device.kind)
    check_count(f"{field}.runtimes", device.runtimes, MAX_RUNTIMES_PER_DEVICE)
    for runtime in device.runtimes:
        parse_runtime(f"{field}.runtimes", runtime)
    # Absent means unknown, so a zero would be a made-up figure.
    for name, most in (
        ("memory_mib", limits.MAX_DEVICE_MEMORY_MIB),
        ("grantable_memory_mib", device.memory_mib),
        ("power_limit_watts", limits.MAX_NODE_WATTS),
    ):
        if device.HasField(name):  # type: ignore[arg-type]
            check_range(f"{field}.{name}", getattr(device, name), most, least=1)
    check_range(f"{field}.min_power_limit_watts", device.min_power_limit_watts, limits.MAX_NODE_WATTS)
    check_range(f"{field}.foreign_use.memory_mib", device.foreign_use.memory_mib, limits.MAX_DEVICE_MEMORY_MIB)
    if device.health == HEALTH_UNSPECIFIED or device.health not in Health.values():
        raise invalid_field(f"{field}.health", "is required")
    if device.health == HEALTH_QUARANTINED:
        check_name(f"{field}.fault_id", device.fault_id)
    check_count(f"{field}.unmarked_use", device.unmarked_use, limits.MAX_MPS_CLIENTS)
    for use in device.unmarked_use:
        check_name(f"{field}.unmarked_use.allocation_id", use.allocation_id)
        check_range(f"{field}.unmarked_use.memory_mib", use.memory_mib, limits.MAX_DEVICE_MEMORY_MIB)
    check_count(f"{field}.links", device.links, limits.MAX_DEVICES_PER_NODE)
    for link in device.links:
        check_name(f"{field}.links.peer_uuid", link.peer_uuid)
        check_range(f"{field}.links.kind", link.kind, _BEST_LINK)
        check_range(f"{field}.links.lanes", link.lanes, _MAX_LANES)
    _check_mig(f"{field}.mig", device.mig)
    if device.HasField("last_check"):
        _check_check(f"{field}.last_check", device.last_check)


def _check_check(field: str, check: Check) -> None:
    check_name(f"{field}.id", fault_id_of(check) if check.id else "")
    check_text(f"{field}.request_id", check.request_id, limits.MAX_NAME_CHARS)
    check_count(f"{field}.steps", check.steps, MAX_CHECK_STEPS)
    for step in check.steps:
        check_text(f"{field}.steps.name", step.name, limits.MAX_NAME_CHARS)
        check_text(f"{field}.steps.message", step.message)


def _check_repair(field: str, repair: Repair) -> None:
    for name in ("id", "cause", "message"):
        check_text(f"{field}.{name}", getattr(repair, name))
    for name in ("device_uuids", "repaired_uuids"):
        check_count(f"{field}.{name}", getattr(repair, name), limits.MAX_DEVICES_PER_NODE)
        for uuid in getattr(repair, name):
            check_name(f"{field}.{name}", uuid)


def _check_mig(field: str, mig: Mig) -> None:
    check_count(f"{field}.profiles", mig.profiles, _MAX_MIG_ENTRIES)
    for profile in mig.profiles:
        check_text(f"{field}.profiles.name", profile.name, limits.MAX_NAME_CHARS)
        check_range(f"{field}.profiles.memory_mib", profile.memory_mib, limits.MAX_DEVICE_MEMORY_MIB)
        check_count(f"{field}.profiles.placement_starts", profile.placement_starts, _MAX_MIG_ENTRIES)
    check_count(f"{field}.instances", mig.instances, _MAX_MIG_ENTRIES)
    for instance in mig.instances:
        check_text(f"{field}.instances.profile", instance.profile, limits.MAX_NAME_CHARS)
        check_range(f"{field}.instances.memory_mib", instance.memory_mib, limits.MAX_DEVICE_MEMORY_MIB)
        check_count(f"{field}.instances.device_uuids", instance.device_uuids, _MAX_MIG_ENTRIES)
        for uuid in instance.device_uuids:
            check_text(f"{field}.instances.device_uuids", uuid, limits.MAX_NAME_CHARS)
