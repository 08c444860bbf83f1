"""Takes the nodes that a filter shows out of service, and puts them back."""

import asyncio
from copy import copy
from typing import Any

from rackwise import AsyncClient, RackwiseError
from rackwise.errors import invalid_field
from rackwise.facts.names import check_count, check_name
from rackwise.v1.maintenance_pb2 import BringOnlineRequest, PreviewDrainRequest, TakeOfflineRequest
from rackwise_console import limits
from rackwise_console.pages import full_page
from rackwise_console.plain import Json, filled, plain
from rackwise_console.views.nodes import node_filter

_CALLS_AT_ONCE = 8


async def preview(client: AsyncClient, content: Json) -> Json:
    """Takes the filter of the list of nodes. Gives no names if it shows more than can be changed at once."""
    request = node_filter({key: str(value) for key, value in content.items()})
    found, more = await full_page(client, request, "nodes", {}, limits.MAX_NODES_CHANGED)
    if more:
        return {"most": limits.MAX_NODES_CHANGED}
    names = [each.name for each in found]
    return {"names": names, "work": plain(await client.call(PreviewDrainRequest(nodes=names))) if names else {}}


async def take_offline(client: AsyncClient, content: Json) -> Json:
    """Takes the request of TakeOffline, with `nodes` in place of its target."""
    request = filled(TakeOfflineRequest(), {key: value for key, value in content.items() if key != "nodes"})
    responses, warnings = await _for_each(client, request, _names(content))
    jobs = {key for each in responses for key in each.draining_allocation_ids}
    return {"nodes": len(responses), "jobs": len(jobs), "warnings": warnings}


async def bring_online(client: AsyncClient, content: Json) -> Json:
    responses, warnings = await _for_each(client, BringOnlineRequest(), _names(content))
    return {"nodes": sum(each.HasField("mark") for each in responses), "warnings": warnings}


def _names(content: Json) -> list[str]:
    names = content.get("nodes")
    if not (isinstance(names, list) and names and all(isinstance(each, str) for each in names)):
        raise invalid_field("nodes", "must name at least one node")
    check_count("nodes", names, limits.MAX_NODES_CHANGED)
    for name in names:
        check_name("nodes", name)
    return list(dict.fromkeys(names))


async def _for_each(
    client: AsyncClient, request: TakeOfflineRequest | BringOnlineRequest, names: list[str]
) -> tuple[list[Any], list[str]]:
    """Stops at the first failure. That is raised if nothing was done, and is else a warning beside what was."""
    responses, failures, waiting = list[Any](), list[RackwiseError](), iter(names)

    async def work() -> None:
        while not failures and (name := next(waiting, None)):
            own = copy(request)
            own.node = name
            try:
                responses.append(await client.call(own))
            except RackwiseError as error:
                failures.append(error)

    await asyncio.gather(*(work() for _ in range(_CALLS_AT_ONCE)))
    if failures and not responses:
        raise failures[0]
    left = len(names) - len(responses)
    return responses, [f"It stopped with {left} of the {len(names)} nodes left: {of.message}" for of in failures[:1]]
