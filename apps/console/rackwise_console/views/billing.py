"""Prices, and a month's use and cost."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from rackwise.facts.money import format_money, parse_money
from rackwise.facts.price_words import describe_scope
from rackwise.text import enum_word
from rackwise.usage_reports import month_period
from rackwise.v1 import usage_pb2 as pb
from rackwise.v1.price_pb2 import ListPricesRequest, ListPricesResponse, PriceStatus
from rackwise_console import limits
from rackwise_console.pages import part_of
from rackwise_console.plain import Json, as_read, plain
from rackwise_console.sessions import Session
from rackwise_console.views.asking import check_tenant

_ADDED = ("gpu_hours", "reserved_gpu_hours", "unavailable_gpu_hours", "unpriced_gpu_hours", "watt_hours")


async def prices(session: Session, query: Mapping[str, str]) -> Json:
    request = ListPricesRequest(
        tenant=query.get("tenant", ""),
        include_past=bool(query.get("past")),
        page_size=limits.PAGE_ROWS,
        page_token=query.get("page", ""),
    )
    page: ListPricesResponse = await session.client.call(request)
    return {"prices": list(map(_price, page.prices)), "currency": page.currency, "next": page.next_page_token}


async def usage(session: Session, query: Mapping[str, str]) -> Json:
    """By tenant, or for one tenant by user, pool and model."""
    first, last = month_period("the month", query.get("month", ""))
    tenant = query.get("tenant") or session.credential.tenant
    totals = await session.client.get_usage_totals(first, last, tenant=tenant)
    if not totals.totals:
        await check_tenant(session, query)
    groups: dict[tuple[str, ...], list[pb.UsageTotal]] = defaultdict(list)
    for total in totals.totals:
        of = total.account
        groups[(of.user, of.pool, of.model, enum_word(of, "kind")) if tenant else (of.tenant,)].append(total)
    by_use = sorted(groups, key=lambda key: (-sum(each.amount.gpu_milli_ms for each in groups[key]), key))
    keys, token = part_of(by_use, query)
    names = ("user", "pool", "model", "kind") if tenant else ("tenant",)
    return plain(totals, "currency", "closed", "why_open", "gaps") | {
        "month": f"{first.year:04}-{first.month:02}",
        "tenant": tenant,
        "rows": [dict(zip(names, key, strict=True)) | _sum(groups[key]) for key in keys],
        "sum": _sum(totals.totals),
        "hours_without_lines": totals.without_lines.gpu_hours,
        "next": token,
    }


def _price(status: PriceStatus) -> Json:
    price, now = status.price, time.time()
    has_ended = status.HasField("end_time") and status.end_time.seconds <= now
    state = "planned" if price.start_time.seconds > now else "ended" if has_ended else "in_force"
    return plain(status) | {"scope": describe_scope(price), "state": state, "as_read": as_read(price)}


def _sum(totals: Iterable[pb.UsageTotal]) -> Json:
    totals = list(totals)
    costs = [parse_money(each.amount.cost) for each in totals if each.amount.cost]
    return {name: sum(getattr(each.amount, name) for each in totals) for name in _ADDED} | {
        "cost": format_money(sum(costs)) if costs else "",
        "simulated": any(each.account.simulated for each in totals),
    }
