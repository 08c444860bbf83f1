"""Power: every domain's headroom and what is planned, and one domain's history and its nodes' watts."""

import time
from collections.abc import Mapping, Sequence
from math import inf

from google.protobuf.duration_pb2 import Duration

from rackwise import InvalidArgumentError, NotFoundError
from rackwise.facts.domains import domains_of, is_pdu
from rackwise.facts.names import quoted
from rackwise.v1.facility_pb2 import ListDomainsRequest
from rackwise.v1.inventory_pb2 import ListNodesRequest
from rackwise.v1.power_sharing_pb2 import GetPowerHistoryRequest, GetPowerHistoryResponse, ListNodePowerRequest
from rackwise.v1.scheduler_pb2 import GetNodeUseRequest, GetStatsRequest
from rackwise_console import limits
from rackwise_console.pages import part_of
from rackwise_console.plain import Json, plain
from rackwise_console.sessions import Session
from rackwise_console.views.asking import Asker
from rackwise_console.views.domains import alarms_among, all_domains, described, named_domains

_SPAN_SECONDS = {"5m": 300, "1h": 3600, "12h": 12 * 3600}
_LATE_STEPS = 3
_FIGURES = ("draw_watts", "used_watts", "enforced_watts")


async def power(session: Session, query: Mapping[str, str]) -> Json:
    asker, wanted = Asker(session), query.get("search", "").lower()
    domains, is_cut = await all_domains(asker)
    stats = await asker.ask_as_staff("scheduler", GetStatsRequest())
    found = sorted((each for each in domains if wanted in each["name"].lower()), key=_tightness)
    (shown, next_page), plans = part_of(found, query), _plans(found)
    return {
        "alarms": alarms_among(domains),
        "domains": shown,
        "count": len(found),
        "next": next_page,
        "cut": is_cut,
        "plans": {"first": plans[: limits.PAGE_ROWS], "count": len(plans)},
        "stats": plain(stats, "simulated_devices", "total_devices") if stats else None,
        "missing": asker.missing,
    }


async def domain(session: Session, query: Mapping[str, str]) -> Json:
    asker, name, span = Asker(session), query.get("name", ""), query.get("span", "")
    if span and span not in _SPAN_SECONDS:
        raise InvalidArgumentError(f"the span is {quoted(span)}; choose one of {', '.join(_SPAN_SECONDS)}")
    if not (rows := await described(asker, (await session.client.call(ListDomainsRequest(names=[name]))).domains)):
        raise NotFoundError(f"there is no domain {quoted(name)}")
    around = await named_domains(asker, await _domains_around(asker, rows[0]))
    history = await _history(asker, name, span or "5m")
    # Unless a span is asked for, the chart shows the last hours as soon as there are any.
    if not span and history and history.get("start_time", inf) < time.time() - _SPAN_SECONDS["1h"]:
        history = await _history(asker, name, "12h")
    plans = _plans([*around, *rows])
    return {
        "domain": rows[0],
        "around": [each["name"] for each in around],
        "plans": {"first": plans[: limits.PAGE_ROWS], "count": len(plans)},
        "history": history,
        **await _division(asker, name, query.get("page", "")),
        "missing": asker.missing,
    }


def _tightness(row: Json) -> tuple[float, float]:
    """A tenant is shown limits, and no headroom."""
    return row.get("headroom_watts", inf), row.get("limit_watts", inf)


def _plans(rows: Sequence[Json]) -> list[Json]:
    holds = [hold | {"kind": "drain" if "drain" in hold else "hold"} for row in rows for hold in row.get("holds", ())]
    curtailments = [each | {"kind": "curtailment"} for row in rows for each in row.get("curtailments", ())]
    return sorted([*holds, *curtailments], key=lambda each: each.get("start_time", 0))


async def _domains_around(asker: Asker, row: Json) -> Sequence[str]:
    """Outermost first. Only a node's labels tell which levels a path has."""
    request = ListNodesRequest(domain=row["name"], page_size=1)
    page = await asker.ask("inventory", request) if row.get("nodes") else None
    names = domains_of(page.nodes[0].labels) if page and page.nodes else ()
    if is_pdu(row["name"]):
        return [each for each in names if each.startswith("site:")]
    return names[: names.index(row["name"])] if row["name"] in names else ()


async def _history(asker: Asker, name: str, span: str) -> Json | None:
    request = GetPowerHistoryRequest(domain=name, span=Duration(seconds=_SPAN_SECONDS[span]))
    found = await asker.ask_as_staff("scheduler", request)
    return {"span_name": span} | _columns(found, _SPAN_SECONDS[span]) if found else None


def _columns(history: GetPowerHistoryResponse, span_seconds: int) -> Json:
    """As a chart takes them: every step from the first point on has a place, and a gap is null."""
    by_time, step = {each.time.seconds: each for each in history.points}, history.step.seconds
    # Samples that have stopped leave a gap at the end. The last steps may only be on their way.
    overdue = min(int(time.time()) - _LATE_STEPS * step, max(by_time, default=0) + span_seconds)
    times = list(range(min(by_time), max(*by_time, overdue) + 1, step)) if by_time else []
    points = [by_time.get(each) for each in times]
    nodes = sorted({name for each in history.points for name in each.node_limit_watts})
    return plain(history, "step", "start_time", "simulated") | {
        "span": span_seconds,
        "times": times,
        **{name: [getattr(each, name) if each else None for each in points] for name in _FIGURES},
        "limit_watts": [each.limit_watts if each and each.HasField("limit_watts") else None for each in points],
        "estimated": [each.estimated if each else False for each in points],
        "nodes": {name: [each.node_limit_watts.get(name) if each else None for each in points] for name in nodes},
    }


async def _division(asker: Asker, name: str, token: str) -> Json:
    request = ListNodePowerRequest(domain=name, page_size=limits.PAGE_NODES_OF_A_DOMAIN, page_token=token)
    if (page := await asker.ask_as_staff("scheduler", request)) is None:
        return {"nodes": [], "next": ""}
    use = await asker.ask("scheduler", GetNodeUseRequest(nodes=[each.node for each in page.nodes]))
    devices = (device for of_node in (use.nodes.values() if use else ()) for device in of_node.devices)
    holders = {
        of.device_uuid: [plain(each, "allocation_id", "tenant", "job_id") for each in of.holders] for of in devices
    }
    nodes = [plain(each) for each in page.nodes]
    for card in (card for node in nodes for card in node.get("cards", ())):
        card["holders"] = holders.get(card["device_uuid"], [])
    return {"nodes": nodes, "next": page.next_page_token}
