"""Pure rules that join what a node reports with what inventory and operators have recorded about it."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

from rackwise.limits import MAX_DEVICE_RECORDS_PER_NODE
from rackwise.runtime.messages import copy_of
from rackwise.v1 import device_pb2 as devices
from rackwise.v1.device_pb2 import Device
from rackwise.v1.inventory_pb2 import NODE_STATE_READY, Node

MAX_ABSENT_BYTES = 64 << 10
CLEARED_REASON = "its quarantine was cleared, and its node has not reported since"


def merge_report(report: Node, stored: Node | None, known: Mapping[str, Device]) -> Node:
    """`known` has the record of each reported device, whichever node it was in."""
    node = copy_of(report)
    node.DiscardUnknownFields()
    for owned in ("operator_labels", "create_time", "revision", "devices"):
        node.ClearField(owned)
    node.state = NODE_STATE_READY
    merged = [_merge_device(device, known.get(device.uuid), node) for device in report.devices]
    if stored is not None:
        node.operator_labels.update(stored.operator_labels)
        node.create_time.CopyFrom(stored.create_time)
        node.revision = stored.revision
        reported = {device.uuid for device in report.devices}
        absent = [_as_absent(device) for device in stored.devices if device.uuid not in reported]
        merged += _worth_keeping(absent)[: MAX_DEVICE_RECORDS_PER_NODE - len(merged)]
    node.devices.extend(sorted(merged, key=lambda device: device.uuid))
    _resolve_labels(node)
    return node


def relabelled(stored: Node, labels: Mapping[str, str], remove_keys: Iterable[str]) -> Node:
    node = copy_of(stored)
    for key in remove_keys:
        node.operator_labels.pop(key, None)
    node.operator_labels.update(labels)
    _resolve_labels(node)
    return node


def clear_quarantine(device: Device) -> None:
    device.cleared_fault_id, device.fault_id = device.fault_id, ""
    device.health, device.health_reason = devices.HEALTH_UNKNOWN, CLEARED_REASON


def _resolve_labels(node: Node) -> None:
    node.labels.clear()
    node.labels.update({key: value for key, value in {**node.reported_labels, **node.operator_labels}.items() if value})


def _merge_device(reported: Device, stored: Device | None, node: Node) -> Device:
    device = copy_of(reported)
    device.DiscardUnknownFields()
    device.node = node.name
    device.simulated |= node.simulated
    device.state, device.revision, device.cleared_fault_id = devices.DEVICE_STATE_PRESENT, 0, ""
    if device.health != devices.HEALTH_QUARANTINED:
        device.fault_id = ""
    if stored is None:
        return device
    device.revision, device.cleared_fault_id = stored.revision, stored.cleared_fault_id
    if stored.state == devices.DEVICE_STATE_RETIRED:
        device.state = stored.state
    if device.fault_id and device.fault_id == stored.cleared_fault_id:
        clear_quarantine(device)
    if stored.fault_id and not device.fault_id:
        # Only an operator ends a quarantine, even if the node has forgotten it or the card has moved.
        device.health, device.health_reason, device.fault_id = (stored.health, stored.health_reason, stored.fault_id)
    return device


def _as_absent(stored: Device) -> Device:
    device = copy_of(stored)
    if device.state != devices.DEVICE_STATE_RETIRED:
        device.state = devices.DEVICE_STATE_MISSING
    if not device.fault_id:
        device.health, device.health_reason = devices.HEALTH_UNKNOWN, "its node no longer reports it"
    for of_a_present_card in ("foreign_use", "unmarked_use", "links", "mig"):
        device.ClearField(of_a_present_card)
    return device


def _worth_keeping(absent: list[Device]) -> list[Device]:
    """The oldest records go first, and quarantines and retirements last. All stay in the node's history."""
    absent = sorted(
        absent, key=lambda each: (not each.fault_id and each.state != devices.DEVICE_STATE_RETIRED, -each.revision)
    )
    sizes = accumulate(device.ByteSize() for device in absent)
    return [device for device, size in zip(absent, sizes, strict=True) if size <= MAX_ABSENT_BYTES]
