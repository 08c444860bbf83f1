"""Domains as every page shows them: with their status, their headroom and their alarm."""

from collections.abc import Sequence

from rackwise.v1.facility_pb2 import Domain, ListDomainsRequest, ListDomainsResponse
from rackwise.v1.maintenance_pb2 import GetObstaclesRequest, Obstacles
from rackwise_console import limits
from rackwise_console.plain import Json, plain
from rackwise_console.status import domain_status
from rackwise_console.views.asking import Asker

# Grants get their turn between two pages.
_DOMAINS_PER_CALL = 64


async def all_domains(asker: Asker) -> tuple[list[Json], bool]:
    """Also says whether there are more than can be shown."""
    request, rows = ListDomainsRequest(page_size=_DOMAINS_PER_CALL), list[Json]()
    while len(rows) < limits.MAX_DOMAINS:
        page: ListDomainsResponse = await asker.session.client.call(request)
        rows += await described(asker, page.domains)
        request.page_token = page.next_page_token
        if not request.page_token:
            break
    return rows, bool(request.page_token)


async def named_domains(asker: Asker, names: Sequence[str]) -> list[Json]:
    """Those that exist, in the order given."""
    page = await asker.ask("facility", ListDomainsRequest(names=names)) if names else None
    return await described(asker, sorted(page.domains, key=lambda each: names.index(each.name)) if page else [])


async def described(asker: Asker, domains: Sequence[Domain]) -> list[Json]:
    request = GetObstaclesRequest(domains=[each.name for each in domains])
    found = await asker.ask("scheduler", request) if domains else None
    return [_row(each, found.domains[each.name] if found else None) for each in domains]


def alarms_among(rows: Sequence[Json]) -> Json:
    """Those that are furthest over come first."""
    raised = sorted((row for row in rows if row["alarm"]), key=lambda row: min(row.get("headroom_watts", 0), 0))
    return {"first": raised[: limits.MAX_NAMED], "count": len(raised)}


def _row(domain: Domain, obstacles: Obstacles | None) -> Json:
    row = plain(domain) | {"status": domain_status(domain, obstacles)._asdict()}
    if domain.HasField("limit_watts") and domain.HasField("used_watts"):
        row["headroom_watts"] = domain.limit_watts - domain.used_watts
    alarms = {
        "down": domain.HasField("outage"),
        "over": domain.use.HasField("alarm") or bool(obstacles and domain.name in obstacles.over_limit_domains),
    }
    return row | {"alarm": next((kind for kind, is_raised in alarms.items() if is_raised), "")}
