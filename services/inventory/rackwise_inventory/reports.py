"""Pure rules that join what a node reports with what inventory and operators have recorded about it."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Final

from rackwise.facts.domains import LEVELS
from rackwise.facts.names import clipped
from rackwise.limits import MAX_DEVICE_RECORDS_PER_NODE
from rackwise.runtime.messages import copy_of
from rackwise.v1 import device_pb2 as devices
from rackwise.v1.device_pb2 import Device
from rackwise.v1.inventory_pb2 import HOST_DRAW_BASIS_ESTIMATED, HOST_DRAW_BASIS_GIVEN, NODE_STATE_READY, Node
from rackwise_inventory.host_draw import estimate_watts
from rackwise_inventory.joining import MAX_FORMER_NAMES

MAX_ABSENT_BYTES = 64 << 10
CLEARED_REASON = "its quarantine was cleared, and its node has not reported since"
_SET_BY_INVENTORY: Final = (
    "operator_labels",
    "kept_labels",
    "kept_labels_reason",
    "former_names",
    "create_time",
    "revision",
    "devices",
)


def merge_report(report: Node, stored: Node | None, known: Mapping[str, Device], credential_id: str) -> Node:
    """`known` has the record of each reported device, whichever node it was in."""
    node = copy_of(report)
    node.DiscardUnknownFields()
    for owned in _SET_BY_INVENTORY:
        node.ClearField(owned)
    node.state, node.credential_id = NODE_STATE_READY, credential_id
    merged = [_merge_device(device, known.get(device.uuid), node) for device in report.devices]
    if stored is not None:
        node.operator_labels.update(stored.operator_labels)
        node.former_names.extend([name for name in stored.former_names if name != node.name][-MAX_FORMER_NAMES:])
        node.create_time.CopyFrom(stored.create_time)
        node.revision = stored.revision
        reported = {device.uuid for device in report.devices}
        absent = [_as_absent(device, node) for device in stored.devices if device.uuid not in reported]
        merged += _worth_keeping(absent)[: MAX_DEVICE_RECORDS_PER_NODE - len(merged)]
    node.devices.extend(sorted(merged, key=lambda device: device.uuid))
    _resolve_labels(node)
    _settle_draw(node, stored)
    return node


def labels_after(report: Node, stored: Node | None) -> dict[str, str]:
    return _in_force(report.reported_labels, stored.operator_labels if stored else {})


def keep_location(node: Node, stored: Node, reason: str) -> None:
    """Leaves the node in the domains that it was in, whatever it reports."""
    own = {**stored.reported_labels, **stored.kept_labels}
    node.kept_labels.update(
        {
            key: own.get(key, "")
            for key in LEVELS
            if own.get(key, "") != node.reported_labels.get(key, "") and key not in node.operator_labels
        }
    )
    node.kept_labels_reason = clipped(reason)
    _resolve_labels(node)


def relabelled(stored: Node, labels: Mapping[str, str], remove_keys: Sequence[str]) -> Node:
    """An operator who names a kept label ends its keeping."""
    node = copy_of(stored)
    for key in remove_keys:
        node.operator_labels.pop(key, None)
    node.operator_labels.update(labels)
    for key in (*remove_keys, *labels):
        node.kept_labels.pop(key, None)
    if not node.kept_labels:
        node.kept_labels_reason = ""
    _resolve_labels(node)
    return node


def clear_quarantine(device: Device) -> None:
    device.cleared_fault_id, device.fault_id = device.fault_id, ""
    device.health, device.health_reason = devices.HEALTH_UNKNOWN, CLEARED_REASON


def _resolve_labels(node: Node) -> None:
    node.labels.clear()
    node.labels.update(_in_force(node.reported_labels, node.kept_labels, node.operator_labels))


def _in_force(*layers: Mapping[str, str]) -> dict[str, str]:
    """A later layer wins, and an empty value hides the label."""
    merged = {key: value for layer in layers for key, value in layer.items()}
    return {key: value for key, value in merged.items() if value}


def _settle_draw(node: Node, stored: Node | None) -> None:
    basis = node.idle_watts_basis
    if node.simulated or basis == HOST_DRAW_BASIS_GIVEN or (node.idle_watts and basis != HOST_DRAW_BASIS_ESTIMATED):
        node.idle_watts_basis = HOST_DRAW_BASIS_GIVEN
        return
    present = [device for device in node.devices if device.state != devices.DEVICE_STATE_MISSING]
    node.idle_watts_basis = HOST_DRAW_BASIS_ESTIMATED
    node.idle_watts = estimate_watts(node.processors or -(-node.cpu_milli // 1000), present)
    if stored is not None and stored.idle_watts_basis == HOST_DRAW_BASIS_ESTIMATED and len(present) < len(node.devices):
        node.idle_watts = max(node.idle_watts, stored.idle_watts)  # A failed driver makes the host no smaller.


def _merge_device(reported: Device, stored: Device | None, node: Node) -> Device:
    device = copy_of(reported)
    device.DiscardUnknownFields()
    device.node = node.name
    device.simulated |= node.simulated
    device.state, device.revision, device.cleared_fault_id = devices.DEVICE_STATE_PRESENT, 0, ""
    device.wanted_check_id = stored.wanted_check_id if stored else ""
    device.ClearField("check_turn")
    device.repair_failed = stored.repair_failed if stored else False
    if stored and stored.HasField("last_check") and device.last_check.id in ("", stored.last_check.id):
        device.last_check.CopyFrom(stored.last_check)
    elif device.last_check.spared:
        device.last_check.spared = False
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
        # Only an operator or a repair ends a quarantine, even if the node has forgotten it or the card has moved.
        device.health, device.health_reason, device.fault_id = (stored.health, stored.health_reason, stored.fault_id)
    return device


def _as_absent(stored: Device, node: Node) -> Device:
    device = copy_of(stored)
    device.node = node.name
    if device.state != devices.DEVICE_STATE_RETIRED:
        device.state = devices.DEVICE_STATE_MISSING
    if not device.fault_id:
        device.health, device.health_reason = devices.HEALTH_UNKNOWN, "its node no longer reports it"
    for of_a_present_card in ("foreign_use", "unmarked_use", "links", "mig", "awaits_check", "check_turn"):
        device.ClearField(of_a_present_card)
    return device


def _worth_keeping(absent: list[Device]) -> list[Device]:
    """The oldest records go first, and quarantines and retirements last. All stay in the node's history."""
    absent = sorted(
        absent, key=lambda each: (not each.fault_id and each.state != devices.DEVICE_STATE_RETIRED, -each.revision)
    )
    sizes = accumulate(device.ByteSize() for device in absent)
    return [device for device, size in zip(absent, sizes, strict=True) if size <= MAX_ABSENT_BYTES]
