"""The filters of inventory's lists, and the view of nodes as a stream of devices."""

from collections.abc import Iterator, Mapping

from rackwise.errors import invalid_field
from rackwise.facts.domain_names import DomainNames
from rackwise.facts.domains import domains_of
from rackwise.facts.gpu_models import model_matches
from rackwise.facts.names import check_text
from rackwise.facts.selector import parse_selector
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.device_pb2 import DEVICE_STATE_RETIRED, HEALTH_UNSPECIFIED, Device
from rackwise.v1.event_pb2 import Event
from rackwise_inventory.registry import find_node


def page_of_nodes(nodes: Mapping[str, pb.Node], request: pb.ListNodesRequest) -> tuple[list[pb.Node], str]:
    selector = parse_selector("selector", request.selector)
    states = set(request.states) or {pb.NODE_STATE_READY, pb.NODE_STATE_SILENT}
    domain = _resolve_domain(nodes, request.domain) if request.domain else ""
    check_text("name_contains", request.name_contains)
    part = request.name_contains.lower()

    def wanted(node: pb.Node) -> bool:
        return (
            node.state in states
            and part in node.name.lower()
            and selector.matches(node.labels)
            and (not domain or domain in domains_of(node.labels))
        )

    return Pager(request).take_from(nodes, wanted)


def _resolve_domain(nodes: Mapping[str, pb.Node], typed: str) -> str:
    names = DomainNames({domain for node in nodes.values() for domain in domains_of(node.labels)})
    if (domain := names.resolve("domain", typed)) not in names:
        raise invalid_field("domain", f"is {domain}, which no node is in{names.nearest(domain)}")
    return domain


def page_of_devices(nodes: Mapping[str, pb.Node], request: pb.ListDevicesRequest) -> tuple[list[Device], str]:
    pager = Pager(request)
    selector = parse_selector("selector", request.selector)
    names = [find_node(nodes, request.node).name] if request.node else sorted(nodes)
    # A space sorts before every character of a name, so these keys are in the order of (node, uuid).
    first_node = pager.after.partition(" ")[0]

    def wanted(node: pb.Node, device: Device) -> bool:
        retired = node.state == pb.NODE_STATE_RETIRED or device.state == DEVICE_STATE_RETIRED
        return (
            (request.include_retired or not retired)
            and (not request.model or model_matches(request.model, device.model))
            and request.health in (HEALTH_UNSPECIFIED, device.health)
        )

    def keyed() -> Iterator[tuple[str, Device]]:
        for name in names:
            if name >= first_node and selector.matches(nodes[name].labels):
                for device in nodes[name].devices:
                    if (key := f"{name} {device.uuid}") > pager.after and wanted(nodes[name], device):
                        yield key, device

    return pager.take(keyed())


def device_changes(event: Event | None, node: pb.Node) -> Iterator[pb.DeviceChange]:
    for device in node.devices:
        if event is None or device.revision == event.revision:
            yield pb.DeviceChange(event=event, device=device)
