"""Pure rules: whether a report may take a name, and which node its host was before."""

from collections.abc import Mapping

from rackwise.errors import AlreadyExistsError, FailedPreconditionError
from rackwise.facts.domains import LEVELS, domains_of
from rackwise.runtime.messages import copy_of
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT, Device
from rackwise.v1.inventory_pb2 import NODE_STATE_READY, NODE_STATE_RETIRED, Node

MAX_FORMER_NAMES = 8
_SIMULATED_HOST = "simulated"


def check_name_is_free(report: Node, stored: Node) -> None:
    if stored.state == NODE_STATE_RETIRED:
        raise FailedPreconditionError(
            f"node {report.name} is retired; `rackwise restore` lets it back in", reason="NODE_RETIRED"
        )
    if stored.state != NODE_STATE_READY:
        return
    if stored.host_id != report.host_id:
        raise AlreadyExistsError(f"another live host has the name {report.name}", reason="NODE_NAME_TAKEN")
    # Two services can give one host id and the same devices: simulated ones, cloned hosts, or two on one host.
    if stored.instance_id not in ("", report.instance_id):
        raise AlreadyExistsError(
            f"another live node service has the name {report.name}; stop it, or choose another with --node-name"
            + _if_cloned(stored, report),
            reason="NODE_NAME_TAKEN",
        )


def former_node(report: Node, stored: Node | None, moved: list[Device], nodes: Mapping[str, Node]) -> Node | None:
    """The node that this host was, if it has come back under another name. `moved` were in other nodes until now."""
    for device in moved:
        if device.state == DEVICE_STATE_PRESENT and nodes[device.node].state == NODE_STATE_READY:
            raise AlreadyExistsError(
                f"device {device.uuid} is in node {device.node}, which is alive"
                + _if_cloned(nodes[device.node], report),
                reason="DEVICE_IN_OTHER_NODE",
            )
    reported = {device.uuid for device in report.devices}
    donors = [nodes[name] for name in sorted({device.node for device in moved})]
    candidates = [node for node in donors if node.state != NODE_STATE_READY and _is_same_host(node, report)]
    # A host that was installed afresh has a new id too, and is known by having all the cards.
    candidates += [node for node in donors if node.state != NODE_STATE_READY and set() < _present(node) <= reported]
    if not candidates or (stored is not None and _present(stored) & reported):
        return None
    former = candidates[0]
    if stored is not None and _present(stored):
        if _is_same_host(stored, report) and not _is_same_host(former, report):
            return None  # It is the host of that name, with another's cards.
        raise AlreadyExistsError(
            f"this host is node {former.name}, and {report.name} is another host, whose labels and jobs would be "
            f"lost; choose a free name, or retire the devices of {report.name}",
            reason="NODE_NAME_TAKEN",
        )
    if former.state == NODE_STATE_RETIRED and _is_same_host(former, report):
        raise FailedPreconditionError(
            f"this host is retired as node {former.name}; `rackwise restore {former.name}` lets it back in",
            reason="NODE_RETIRED",
        )
    return former


def inherited(former: Node, stored: Node | None) -> Node:
    """The record that the renamed host carries on from. It may have joined already, before its cards were found."""
    node = copy_of(former)
    node.former_names[:] = [*(stored.former_names if stored else ()), *former.former_names, former.name]
    if stored is not None:
        node.devices.extend(stored.devices)
        for key, value in stored.operator_labels.items():
            if key not in node.operator_labels and not (key in LEVELS and domains_of(former.labels)):
                node.operator_labels[key] = value
    return node


def _if_cloned(node: Node, report: Node) -> str:
    if not _is_same_host(node, report) or node.boot_id == report.boot_id:
        return ""
    return (
        f". This host has the same /etc/machine-id as {node.name}. If they were made from one image, "
        "empty that file here and run `systemd-machine-id-setup`"
    )


def _is_same_host(node: Node, report: Node) -> bool:
    return node.host_id == report.host_id and node.host_id not in ("", _SIMULATED_HOST)


def _present(node: Node) -> set[str]:
    return {device.uuid for device in node.devices if device.state == DEVICE_STATE_PRESENT}
