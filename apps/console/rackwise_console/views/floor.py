"""The building: its alarms, every domain with its power and holds, and the fleet's totals."""

from collections.abc import Mapping

from rackwise.v1.inventory_pb2 import ListNodesRequest, ListNodesResponse
from rackwise.v1.scheduler_pb2 import GetStatsRequest
from rackwise_console import limits
from rackwise_console.plain import Json, plain
from rackwise_console.sessions import Session
from rackwise_console.views.asking import Asker
from rackwise_console.views.domains import alarms_among, all_domains
from rackwise_console.views.nodes import node_rows


async def floor(session: Session, _query: Mapping[str, str]) -> Json:
    asker = Asker(session)
    domains, is_cut = await all_domains(asker)
    if stats := await asker.ask_as_staff("scheduler", GetStatsRequest()):
        stats.ClearField("basis")
    # A fleet that fits on one page is drawn node by node.
    is_small = stats and 0 < stats.nodes <= limits.PAGE_ROWS
    request = ListNodesRequest(page_size=limits.PAGE_ROWS)
    page: ListNodesResponse | None = await asker.ask("inventory", request) if is_small else None
    return {
        "alarms": alarms_among(domains),
        "domains": domains,
        "cut": is_cut,
        "stats": plain(stats) if stats else None,
        "nodes": await node_rows(asker, page.nodes) if page else [],
        "missing": asker.missing,
    }
