"""What a node may report about itself."""

from rackwise import limits
from rackwise.errors import invalid_field
from rackwise.facts.domains import check_location
from rackwise.facts.names import check_count, check_labels, check_name, check_range, check_text
from rackwise.v1.device_pb2 import HEALTH_QUARANTINED, HEALTH_UNSPECIFIED, Device, Health
from rackwise.v1.inventory_pb2 import Node, NodeBeat

_DEVICE_TEXTS = ("vendor", "model", "architecture", "pci_address", "driver_version", "cuda_version", "health_reason")
_MAX_NOTES = 16
_MAX_BEAT_BYTES = 16 << 10


def check_report(node: Node) -> None:
    if (size := node.ByteSize()) > limits.MAX_NODE_BYTES:
        raise invalid_field("node", f"has {size} bytes; the limit is {limits.MAX_NODE_BYTES}")
    check_name("node.name", node.name)
    check_text("node.host_id", node.host_id)
    check_text("node.boot_id", node.boot_id)
    check_range("node.cpu_milli", node.cpu_milli, limits.MAX_CPU_MILLI)
    check_range("node.host_memory_mib", node.host_memory_mib, limits.MAX_HOST_MEMORY_MIB)
    check_range("node.idle_watts", node.idle_watts, limits.MAX_NODE_WATTS)
    check_labels("node.reported_labels", node.reported_labels)
    check_location("node.reported_labels", node.reported_labels)
    check_count("node.detection_notes", node.detection_notes, _MAX_NOTES)
    for note in node.detection_notes:
        check_text("node.detection_notes", note)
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
