"""The operations on nodes, devices and verdicts."""

from collections.abc import Iterable, Mapping

from rackwise._sdk.shapes import Call, Listing, Seconds, Watch, as_list, duration, whole_response
from rackwise.errors import InvalidArgumentError
from rackwise.v1 import attestation_pb2 as attestation
from rackwise.v1 import inventory_pb2 as inventory
from rackwise.v1 import maintenance_pb2 as maintenance
from rackwise.v1.device_pb2 import Device
from rackwise.v1.inventory_pb2 import Node


def get_node(node: str) -> Call[Node]:
    """One node, retired or not."""
    return Call(inventory.GetNodeRequest(node=node), lambda response: response.node)


def list_nodes(
    *, selector: str = "", domain: str = "", states: Iterable["inventory.NodeState.ValueType"] = ()
) -> Listing[Node]:
    """By name. Without `states`, all that are not retired."""
    request = inventory.ListNodesRequest(selector=selector, domain=domain, states=states)
    return Listing(request, lambda response: response.nodes)


def watch_nodes(*, node: str = "", after_revision: int | None = None) -> Watch[inventory.WatchNodesResponse]:
    """A snapshot, unless `after_revision` is given, and then each change."""
    return Watch(inventory.WatchNodesRequest(node=node), after_revision)


def list_node_history(node: str) -> Listing[inventory.NodeChange]:
    """Every change to a node and its devices, oldest first."""
    return Listing(inventory.ListNodeHistoryRequest(node=node), lambda response: response.changes)


def get_device(uuid: str) -> Call[Device]:
    """One device, retired or not."""
    return Call(inventory.GetDeviceRequest(device_uuid=uuid), lambda response: response.device)


def list_devices(
    *, node: str = "", selector: str = "", model: str = "", include_retired: bool = False
) -> Listing[Device]:
    """By node and UUID."""
    request = inventory.ListDevicesRequest(node=node, selector=selector, model=model, include_retired=include_retired)
    return Listing(request, lambda response: response.devices)


def watch_devices(*, after_revision: int | None = None) -> Watch[inventory.WatchDevicesResponse]:
    """A snapshot, unless `after_revision` is given, and then each change."""
    return Watch(inventory.WatchDevicesRequest(), after_revision)


def list_readings() -> Listing[inventory.NodeReadings]:
    """The newest readings of each node that has any."""
    return Listing(inventory.ListReadingsRequest(), lambda response: response.nodes)


def label_node(
    node: str, labels: Mapping[str, str] | None = None, *, remove: Iterable[str] = (), force: bool = False
) -> Call[inventory.LabelNodeResponse]:
    """Sets labels that win over the node's own. `remove` forgets such labels.

    Without `force`, it is refused if the node would slip out of a budget or a hold, or be in another domain's twin.
    """
    request = inventory.LabelNodeRequest(node=node, labels=labels, remove_keys=as_list(remove), force=force)
    return Call(request, whole_response)


def retire_node(node: str) -> Call[inventory.RetireNodeResponse]:
    """Takes a node out of the fleet, keeping its history."""
    return Call(inventory.RetireNodeRequest(node=node), whole_response)


def restore_node(node: str, *, force: bool = False) -> Call[Node]:
    """Undoes `retire_node`. Without `force`, it is refused if the node's rack now goes by another name."""
    return Call(inventory.RestoreNodeRequest(node=node, force=force), lambda response: response.node)


def retire_device(uuid: str) -> Call[inventory.RetireDeviceResponse]:
    """Takes a device out of the fleet, keeping its history."""
    return Call(inventory.RetireDeviceRequest(device_uuid=uuid), whole_response)


def restore_device(uuid: str) -> Call[Device]:
    """Undoes `retire_device`."""
    return Call(inventory.RestoreDeviceRequest(device_uuid=uuid), lambda response: response.device)


def clear_quarantine(device: Device) -> Call[Device]:
    """Clears the fault that this record of the device shows, and no later one."""
    request = inventory.ClearQuarantineRequest(device_uuid=device.uuid, fault_id=device.fault_id or "none")
    return Call(request, lambda response: response.device)


def request_check(*, node: str | None = None, uuid: str | None = None) -> Call[list[Device]]:
    """Has a device, or all of a node's, checked once idle. One is done when its `last_check` has its request's id."""
    request = inventory.RequestCheckRequest()
    _set_target(request, node, uuid)
    return Call(request, lambda response: list(response.devices))


def get_repair_limit() -> Call[inventory.GetRepairLimitResponse]:
    """How many nodes checks and repairs may take out of service at once, and which they have."""
    return Call(inventory.GetRepairLimitRequest(), whole_response)


def take_offline(
    *,
    node: str | None = None,
    uuid: str | None = None,
    reason: str = "",
    drain: bool = False,
    grace: Seconds | None = None,
) -> Call[maintenance.TakeOfflineResponse]:
    """Stops new grants on a node or a device. Refused while a job holds it, unless `drain` evicts that job."""
    request = maintenance.TakeOfflineRequest(reason=reason, drain=drain, grace=duration(grace))
    _set_target(request, node, uuid)
    return Call(request, whole_response)


def bring_online(*, node: str | None = None, uuid: str | None = None) -> Call[maintenance.BringOnlineResponse]:
    """Removes an offline mark. It never heals or frees a device."""
    request = maintenance.BringOnlineRequest()
    _set_target(request, node, uuid)
    return Call(request, whole_response)


def list_offline_marks() -> Listing[maintenance.OfflineMark]:
    """Devices first, and then nodes."""
    return Listing(maintenance.ListOfflineMarksRequest(), lambda response: response.marks)


def list_verdicts(*, node: str = "") -> Listing[attestation.DeviceVerdict]:
    """The newest verdict on each device that has one."""
    return Listing(attestation.ListVerdictsRequest(node=node), lambda response: response.verdicts)


def _set_target(
    request: inventory.RequestCheckRequest | maintenance.TakeOfflineRequest | maintenance.BringOnlineRequest,
    node: str | None,
    uuid: str | None,
) -> None:
    if node is not None and uuid is None:
        request.node = node
    elif uuid is not None and node is None:
        request.device_uuid = uuid
    else:
        raise InvalidArgumentError("give either a node or a device's uuid")
