"""Nodes: what inventory, the scheduler and attestation each know of them, side by side."""

from collections.abc import Mapping, Sequence

from rackwise import Node
from rackwise.facts.domain_names import DomainNames
from rackwise.facts.domains import domains_of
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.attestation_pb2 import ListVerdictsRequest
from rackwise.v1.device_pb2 import DEVICE_STATE_RETIRED, Device
from rackwise.v1.maintenance_pb2 import GetObstaclesRequest, Obstacles
from rackwise.v1.mig_pb2 import ListMigCardsRequest
from rackwise.v1.node_use_pb2 import DeviceUse, NodeUse
from rackwise.v1.scheduler_pb2 import GetNodeUseRequest
from rackwise_console import limits
from rackwise_console.plain import Json, plain
from rackwise_console.sessions import Session
from rackwise_console.status import device_status, node_status
from rackwise_console.views.asking import Asker
from rackwise_console.views.domains import named_domains

_NODE = ("name", "labels", "state", "simulated", "observe_only", "version", "repair")
_NODE_DETAIL = (
    *("cpu_milli", "host_memory_mib", "idle_watts", "reported_labels", "detection_notes"),
    *("host_faults", "rdma_fault", "kept_labels_reason"),
)
_DEVICE = ("uuid", "model", "health", "state", "foreign_use", "driver_version")
_DEVICE_DETAIL = (
    *("memory_mib", "power_limit_watts", "cuda_version", "health_reason", "fault_id"),
    *("last_check", "check_turn"),
)
_VERDICT = ("verdict", "reason", "tier", "expire_time")
_MOST_DEVICES = 256


def node_filter(query: Mapping[str, str]) -> pb.ListNodesRequest:
    return pb.ListNodesRequest(
        domain=query.get("domain", ""),
        selector=query.get("selector", ""),
        name_contains=query.get("search", ""),
        states=[pb.NODE_STATE_SILENT] if query.get("state") == "silent" else [],
    )


async def nodes(session: Session, query: Mapping[str, str]) -> Json:
    request = node_filter(query)
    request.page_size, request.page_token, request.with_heartbeats = limits.PAGE_ROWS, query.get("page", ""), True
    page: pb.ListNodesResponse = await session.client.call(request)
    asker = Asker(session)
    rows = await node_rows(asker, page.nodes)
    for row in rows:
        if row["name"] in page.heartbeat_times:
            row["heartbeat_time"] = page.heartbeat_times[row["name"]].seconds
    return {
        "nodes": rows,
        "next": page.next_page_token,
        "domain": _full_name(request.domain, page.nodes),
        "repair_limit": await _repair_limit(asker),
        "missing": asker.missing,
    }


async def node(session: Session, query: Mapping[str, str]) -> Json:
    response: pb.GetNodeResponse = await session.client.call(pb.GetNodeRequest(node=query.get("name", "")))
    found, asker = response.node, Asker(session)
    obstacles_to, use_of = await _from_the_scheduler(asker, [found])
    obstacles, use = obstacles_to.get(found.name), use_of.get(found.name)
    of_verdicts = ListVerdictsRequest(node=found.name, page_size=_MOST_DEVICES)
    of_cards = ListMigCardsRequest(node=found.name, page_size=_MOST_DEVICES)
    verdicts = await asker.ask_as_staff("attestation", of_verdicts)
    cards = await asker.ask("scheduler", of_cards) if use is not None else None
    facts: dict[str, Json] = {
        "verdict": {each.device_uuid: plain(each, *_VERDICT) for each in verdicts.verdicts} if verdicts else {},
        "mig": {each.device_uuid: plain(each) for each in cards.cards} if cards else {},
        "holders": {each.device_uuid: list(map(plain, each.holders)) for each in use.devices} if use else {},
    }
    shown = _row(found, obstacles, use) | plain(found, *_NODE_DETAIL) | plain(response, "heartbeat_time")
    for row, device in zip(shown["devices"], _devices(found), strict=True):
        row |= plain(device, *_DEVICE_DETAIL) | {name: of.get(device.uuid) for name, of in facts.items()}
    domains = await named_domains(asker, domains_of(found.labels))
    return {
        "node": shown,
        "holds": [hold for each in domains for hold in each.get("holds", ())],
        "repair_limit": await _repair_limit(asker),
        "missing": asker.missing,
    }


async def node_rows(asker: Asker, of: Sequence[Node]) -> list[Json]:
    obstacles, use = await _from_the_scheduler(asker, of)
    return [_row(each, obstacles.get(each.name), use.get(each.name)) for each in of]


def _full_name(typed: str, found: Sequence[Node]) -> str:
    """Inventory has found that the name stands for one domain, which each of these nodes is in."""
    return DomainNames(set(domains_of(found[0].labels))).resolve("domain", typed) if typed and found else ""


async def _from_the_scheduler(
    asker: Asker, of: Sequence[Node]
) -> tuple[Mapping[str, Obstacles], Mapping[str, NodeUse]]:
    names = [each.name for each in of]
    use = await asker.ask_as_staff("scheduler", GetNodeUseRequest(nodes=names))
    obstacles = await asker.ask("scheduler", GetObstaclesRequest(nodes=names))
    return obstacles.nodes if obstacles else {}, use.nodes if use else {}


def _row(of: Node, obstacles: Obstacles | None, use: NodeUse | None) -> Json:
    use_of = {each.device_uuid: each for each in use.devices} if use else {}
    row = plain(of, *_NODE) | {"domains": domains_of(of.labels), "status": node_status(of, obstacles)._asdict()}
    row["devices"] = [
        plain(each, *_DEVICE)
        | {"status": device_status(each, of, obstacles)._asdict()}
        | _checks(each)
        | _booking(use_of.get(each.uuid))
        for each in _devices(of)
    ]
    return row | (plain(use, "offline_mark", "allocations") if use else {})


def _devices(of: Node) -> list[Device]:
    return [each for each in of.devices if each.state != DEVICE_STATE_RETIRED]


def _checks(device: Device) -> Json:
    is_due = device.awaits_check or device.wanted_check_id not in ("", device.last_check.request_id)
    return {"check": "due" if is_due else plain(device.last_check, "outcome").get("outcome")}


def _booking(use: DeviceUse | None) -> Json:
    if use is None:
        return {}
    return plain(use, "pool", "offline_mark") | {
        "booked_milli": sum(each.grant.compute_milli for each in use.holders),
        "jobs": [f"{each.tenant}/{each.job_id}" for each in use.holders],
    }


async def _repair_limit(asker: Asker) -> Json | None:
    limit: pb.GetRepairLimitResponse | None = await asker.ask_as_staff("inventory", pb.GetRepairLimitRequest())
    if limit is None:
        return None
    lists = {name: names for name, names in plain(limit).items() if isinstance(names, list)}
    return {"most_nodes": limit.most_nodes} | {
        name: {"first": names[: limits.MAX_NAMED], "count": len(names)} for name, names in lists.items()
    }
