"""Commands that show nodes and devices."""

from collections import Counter
from collections.abc import Container, Iterable
from typing import Annotated

from rackwise import Client, Device, Node, PermissionDeniedError
from rackwise.facts.domains import LEVELS, LOCATION_LEVELS
from rackwise.facts.names import check_range
from rackwise.limits import MAX_NODE_WATTS
from rackwise.repairs import is_under_way
from rackwise.text import enum_word
from rackwise.units import format_mib, format_watts
from rackwise.v1 import inventory_pb2
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT
from rackwise.v1.node_pb2 import SetPowerLimitRequest
from rackwise_cli.connection import Connected, ConnectedHere
from rackwise_cli.lookup import holders_by_device
from rackwise_cli.options.shared import NodeName, OnlyNode, Output, Selector, Uuid
from rackwise_cli.output import Format, local_time, optional, print_json, print_table, show, show_list
from rackwise_cli.syntax import Group, Option, command
from rackwise_cli.syntax.values import POWER
from rackwise_cli.text.device_text import condition, device_notes

nodes = Group("nodes", "The hosts, and where they stand. Example: rackwise nodes --domain rack:r01")
devices = Group("devices", "The GPUs, with their health and holders. Example: rackwise devices")

Retired = Annotated[bool, Option("--all", help="Retired ones too.")]


def _offline_notes(client: Client) -> dict[tuple[str, str], str]:
    try:
        marks = list(client.list_offline_marks())
    except PermissionDeniedError:  # A tenant is not told.
        return {}
    return {(mark.node, mark.device_uuid): "offline" + (f" ({mark.reason})" if mark.reason else "") for mark in marks}


def _joined(notes: Iterable[str | None]) -> str:
    return "; ".join(filter(None, notes))


def _gpus(node: Node) -> str:
    models = Counter(device.model or "unknown model" for device in node.devices if device.state == DEVICE_STATE_PRESENT)
    return ", ".join(f"{count} x {model}" for model, count in models.items()) or "none"


def _location(node: Node) -> str:
    path = "/".join(node.labels[level] for level in LOCATION_LEVELS if level in node.labels)
    return f"{path} on {node.labels['pdu']}".strip() if "pdu" in node.labels else path


def _labels(node: Node, hiding: Container[str] = ()) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(node.labels.items()) if key not in hiding)


@nodes.command("list")
def list_nodes(
    client: Connected,
    selector: Selector = "",
    domain: Annotated[str, Option(help="Only those in this domain, such as rack:r01.")] = "",
    retired: Retired = False,
    output: Output = Format.TABLE,
) -> None:
    """List the nodes. Example: rackwise nodes list -l rack=r01"""
    states = inventory_pb2.NodeState.values()[1:] if retired else ()
    _print_nodes(client, list(client.list_nodes(selector=selector, domain=domain, states=states)), output)


@nodes.command("show")
def show_node(client: Connected, name: NodeName, output: Output = Format.TABLE) -> None:
    """Show one node, with its GPUs and what its detection noted. Example: rackwise nodes show r01-n1"""
    node = client.get_node(name)
    if output is Format.JSON:
        print_json(inventory_pb2.GetNodeResponse(node=node))
        return
    _print_nodes(client, [node], output, with_notes=True)
    if node.devices:
        print()
        _print_devices(client, list(client.list_devices(node=name)), name, output)


def _print_nodes(client: Client, found: list[Node], output: Format, *, with_notes: bool = False) -> None:
    if output is Format.JSON:
        print_json(inventory_pb2.ListNodesResponse(nodes=found), always=["nodes"])
        return
    offline = _offline_notes(client)

    def row(node: Node) -> tuple[str, ...]:
        notes = ["simulated" * node.simulated, "observe-only" * node.observe_only, offline.get((node.name, ""))]
        notes += ["kept in its earlier domains" * bool(node.kept_labels)]
        notes += [*node.host_faults, node.rdma_fault, "being repaired" * is_under_way(node.repair)]
        size = (f"{node.cpu_milli / 1000:g}", format_mib(node.host_memory_mib))
        return (
            node.name,
            enum_word(node, "state"),
            _gpus(node),
            *size,
            node.version,
            _location(node),
            _labels(node, hiding=LEVELS),
            _joined(notes),
        )

    print_table(
        ("name", "state", "gpus", "cores", "memory", "version", "location", "labels", "notes"),
        map(row, found),
        "No nodes.",
    )
    for node in found:
        if node.kept_labels:
            print(f"{node.name}: {node.kept_labels_reason}")
        if with_notes and node.former_names:
            print(f"{node.name}: it was named {', '.join(node.former_names)}")
        if with_notes or (not node.devices and not node.simulated):
            for note in node.detection_notes:
                print(f"{node.name}: {note}")
        for gap in node.confinement_gaps if with_notes else ():
            print(f"{node.name}: {gap}")


@devices.command("list")
def list_devices(
    client: Connected,
    node: OnlyNode = "",
    selector: Selector = "",
    model: Annotated[str, Option(help="Only this model.")] = "",
    retired: Retired = False,
    output: Output = Format.TABLE,
) -> None:
    """List the GPUs, with their health and holders. Example: rackwise devices list --model H100"""
    found = list(client.list_devices(node=node, selector=selector, model=model, include_retired=retired))
    _print_devices(client, found, node, output)


@devices.command("show")
def show_device(client: Connected, uuid: Uuid, output: Output = Format.TABLE) -> None:
    """Show one GPU. Example: rackwise devices show GPU-5f2a..."""
    device = client.get_device(uuid)
    if output is Format.JSON:
        print_json(inventory_pb2.GetDeviceResponse(device=device))
    else:
        _print_devices(client, [device], device.node, output)


@devices.command("set")
def set_device(
    client: ConnectedHere,
    uuid: Uuid,
    power_limit: Annotated[int, Option(value=POWER, help="Within the card's range, such as 300W.")],
    output: Output = Format.TABLE,
) -> None:
    """On its host, set the power limit of an idle GPU. Example: rackwise devices set GPU-5f2a... --power-limit 300W"""
    check_range("--power-limit", power_limit, MAX_NODE_WATTS, least=1)
    response = client.call(SetPowerLimitRequest(device_uuid=uuid, watts=power_limit))
    show(output, response, f"{uuid} is limited to {format_watts(response.device.power_limit_watts)}")


def _print_devices(client: Client, found: list[Device], node: str, output: Format) -> None:
    if output is Format.JSON:
        print_json(inventory_pb2.ListDevicesResponse(devices=found), always=["devices"])
        return
    holders, offline = holders_by_device(client, node), _offline_notes(client)

    def row(device: Device) -> tuple[str, ...]:
        node_offline = offline.get((device.node, ""))
        notes = [*device_notes(device), offline.get(("", device.uuid)), node_offline and f"node {node_offline}"]
        size = (
            optional(device, "grantable_memory_mib", format_mib),
            optional(device, "power_limit_watts", format_watts),
        )
        held = ", ".join(holders.get(device.uuid, ()))
        return device.uuid, device.node, device.model, *size, condition(device), held, _joined(notes)

    print_table(
        ("uuid", "node", "model", "memory", "limit", "health", "held by", "notes"), map(row, found), "No devices."
    )


@command()
def history(client: Connected, name: NodeName, output: Output = Format.TABLE) -> None:
    """List every change to a node and its GPUs. Example: rackwise history r01-n1"""

    def row(change: inventory_pb2.NodeChange) -> tuple[object, ...]:
        event, node = change.event, change.node
        touched = [device for device in node.devices if device.revision == event.revision]
        gpus = ", ".join(f"{count} {state}" for state, count in Counter(map(condition, touched)).items())
        return event.revision, local_time(event.time), event.actor, event.action, gpus, _labels(node)

    response = inventory_pb2.ListNodeHistoryResponse(changes=client.list_node_history(name))
    show_list(output, response, ("revision", "time", "actor", "action", "gpus changed", "labels"), row, "")
