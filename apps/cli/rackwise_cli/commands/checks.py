"""Commands for active checks of GPUs, and for their repair."""

import time
from collections.abc import Sequence
from typing import Annotated

from rackwise import Client, Device, Node
from rackwise.errors import InvalidArgumentError
from rackwise.text import enum_word
from rackwise.v1 import check_pb2, inventory_pb2
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT, HEALTH_UNHEALTHY, HEALTH_UNKNOWN
from rackwise_cli.connection import Connected
from rackwise_cli.lookup import is_device
from rackwise_cli.options.shared import OnlyNode, Output, Selector, Uuid
from rackwise_cli.output import Format, local_time, print_json, print_table, show, show_list, warn
from rackwise_cli.syntax import Argument, Group, Option, command
from rackwise_cli.syntax.values import DURATION

checks = Group("checks", "Active tests of idle GPUs. Example: rackwise checks run r01-n1")

_COLUMNS = ("uuid", "node", "time", "reason", "outcome", "found")
_LOOK_SECONDS = 0.25
_NAMES_SHOWN = 20


@checks.command("list")
def list_checks(client: Connected, node: OnlyNode = "", selector: Selector = "", output: Output = Format.TABLE) -> None:
    """List each GPU's last check. Example: rackwise checks list --node r01-n1"""
    response = inventory_pb2.ListDevicesResponse(devices=client.list_devices(node=node, selector=selector))
    show_list(output, response, _COLUMNS, _row, "No devices.")


@checks.command("show")
def show_checks(client: Connected, uuid: Uuid, output: Output = Format.TABLE) -> None:
    """List all of a GPU's checks in its present node. Example: rackwise checks show GPU-5f2a..."""
    history = client.list_node_history(client.get_device(uuid).node)
    records: dict[str, Device] = {}
    for device in (device for change in history for device in change.node.devices):
        if device.uuid == uuid and device.last_check.id:
            device.wanted_check_id = device.last_check.request_id
            records.setdefault(device.last_check.id, device)
    response = inventory_pb2.ListDevicesResponse(devices=records.values())
    show_list(output, response, _COLUMNS, _row, f"{uuid} has had no check.")


@checks.command("run")
def run_checks(
    client: Connected,
    target: Annotated[str | None, Argument(metavar="NODE|UUID", help="A node's name, or a GPU's id.")] = None,
    selector: Selector = "",
    everything: Annotated[bool, Option("--all", help="Every node.")] = False,
    timeout: Annotated[float, Option(value=DURATION, help="How long to wait for the results; 0 not at all.")] = 600,
    output: Output = Format.TABLE,
) -> None:
    """Check GPUs once they are idle, and fail unless all pass. Example: rackwise checks run r01-n1"""
    if bool(target) + bool(selector) + everything != 1:
        raise InvalidArgumentError("name one node or GPU, or give --selector or --all")
    if target:
        asked = client.request_check(uuid=target) if is_device(client, target) else client.request_check(node=target)
    else:
        nodes = [node for node in client.list_nodes(selector=selector) if _can_check(node)]
        if not nodes:
            raise InvalidArgumentError("no such node has a GPU that can be checked")
        asked = [device for node in nodes for device in client.request_check(node=node.name)]
    if not timeout:
        show(output, inventory_pb2.ListDevicesResponse(devices=asked), "`rackwise checks` will show the results.")
        return
    devices = _results(client, asked, time.monotonic() + timeout)
    show_list(output, inventory_pb2.ListDevicesResponse(devices=devices), _COLUMNS, _row, "")
    if any(_is_pending(each) or each.last_check.outcome != check_pb2.CHECK_OUTCOME_PASSED for each in devices):
        raise SystemExit(1)


@command()
def repairs(client: Connected, output: Output = Format.TABLE) -> None:
    """List each node's last repair, and how much of the fleet is out. Example: rackwise repairs"""
    nodes, limit = [node for node in client.list_nodes() if node.repair.id], client.get_repair_limit()
    if output is Format.JSON:
        print_json(inventory_pb2.ListNodesResponse(nodes=nodes), always=["nodes"])
    else:
        print_table(
            ("node", "began", "state", "method", "gpus", "cause", "notes"), map(_repair_row, nodes), "No repairs."
        )
        names = f" ({', '.join(limit.out_nodes)})" * bool(limit.out_nodes)
        print(
            f"Nodes that checks and repairs have taken out: {len(limit.out_nodes)} of at most {limit.most_nodes}{names}"
        )
        if limit.checking_nodes:
            print(f"Nodes with GPUs that are being checked: {_names(limit.checking_nodes)}")
    if len(limit.checking_nodes) > max(limit.most_nodes, 1):
        warn(f"GPUs of {len(limit.checking_nodes)} nodes take no work until their checks end")
    if limit.deferred_nodes:
        warn(f"the limit holds up the checks of {_names(limit.deferred_nodes)}")
    if limit.waiting_nodes:
        warn(f"the limit holds up the repair of {', '.join(limit.waiting_nodes)}")
    if limit.spared_nodes:
        warn(f"the limit has kept GPUs that failed their checks in service, on {', '.join(limit.spared_nodes)}")


def _names(nodes: Sequence[str]) -> str:
    rest = len(nodes) - _NAMES_SHOWN
    return ", ".join(nodes[:_NAMES_SHOWN]) + f" and {rest} more" * (rest > 0)


def _can_check(node: Node) -> bool:
    has_devices = any(device.state == DEVICE_STATE_PRESENT for device in node.devices)
    return has_devices and bool(node.version) and not node.observe_only


def _results(client: Client, asked: list[Device], deadline: float) -> list[Device]:
    found = {device.uuid: device for device in asked}
    while (nodes := {each.node for each in found.values() if _is_pending(each)}) and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS * min(len(nodes), 20))
        now = client.list_devices(node=nodes.pop() if len(nodes) == 1 else "")
        found |= {device.uuid: device for device in now if device.uuid in found}
    return list(found.values())


def _is_pending(device: Device) -> bool:
    return device.wanted_check_id not in ("", device.last_check.request_id)


def _row(device: Device) -> tuple[str, ...]:
    check = device.last_check
    if _is_pending(device) and device.check_turn == check_pb2.CHECK_TURN_DEFERRED:
        return device.uuid, device.node, "", "requested", "pending", "it waits for room in `rackwise repairs`"
    if _is_pending(device):
        now = f"; for now, {device.health_reason}" * (device.health in (HEALTH_UNHEALTHY, HEALTH_UNKNOWN))
        return device.uuid, device.node, "", "requested", "pending", f"it is checked once it is idle and can work{now}"
    found = [f"{step.name}: {step.message}" for step in check.steps]
    found += ["its node has nothing to check it with"] * bool(check.id and not check.steps)
    found += ["it was left in service"] * check.spared + ["simulated"] * device.simulated
    what = enum_word(check, "reason"), enum_word(check, "outcome")
    return device.uuid, device.node, local_time(check.start_time), *what, "; ".join(found)


def _repair_row(node: Node) -> tuple[str, ...]:
    repair = node.repair
    gpus = ", ".join((*repair.device_uuids, *(f"{uuid} (repaired)" for uuid in repair.repaired_uuids)))
    how = enum_word(repair, "state"), enum_word(repair, "method")
    return node.name, local_time(repair.start_time), *how, gpus, repair.cause, repair.message
