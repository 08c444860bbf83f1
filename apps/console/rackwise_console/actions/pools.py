"""Changes to pools. Each sends only the fields that it changes."""

from collections.abc import Iterable

from rackwise import AlreadyExistsError, AsyncClient, InvalidArgumentError, NotFoundError, Pool
from rackwise.facts.names import check_count, quoted
from rackwise.patches import patches_between
from rackwise.runtime.messages import copy_of
from rackwise.v1.pool_pb2 import ApplyPoolsRequest
from rackwise.v1.scheduler_pb2 import GetNodeUseRequest
from rackwise_console import limits
from rackwise_console.plain import Json, filled, plain

_TERMS = ("sharing_ratio", "optimization", "time_quantum_ms")


async def create(client: AsyncClient, content: Json) -> Json:
    pool = filled(Pool(), content)
    if pool.name in await _pools(client):
        raise AlreadyExistsError(f"there is already a pool {pool.name}")
    return plain(await client.apply_pools([pool]), "warnings")


async def delete(client: AsyncClient, content: Json) -> Json:
    asked = filled(ApplyPoolsRequest(), content)
    return plain(await client.apply_pools([], remove=asked.removed_names, release=asked.released), "warnings")


async def set_terms(client: AsyncClient, content: Json) -> Json:
    given = filled(Pool(), content)
    before = _existing(await _pools(client), given.name)
    pool = copy_of(before)
    for term in _TERMS:
        if term in content:
            setattr(pool, term, getattr(given, term))
    return await _apply(client, [(before, pool)])


async def add_members(client: AsyncClient, content: Json) -> Json:
    given = filled(Pool(), content)
    check_count("nodes", given.nodes, limits.MAX_MEMBERS_MOVED)
    if not (given.nodes or given.device_uuids):
        raise InvalidArgumentError("choose at least one node or GPU")
    # A pool that names a GPU would keep it, though its node has moved.
    of_nodes = (await client.call(GetNodeUseRequest(nodes=given.nodes))).nodes.values()
    uuids = {*given.device_uuids, *(device.device_uuid for use in of_nodes for device in use.devices)}
    before = await _pools(client)
    pools = {name: copy_of(each) for name, each in before.items()}
    pool = _existing(pools, given.name)
    losers = [each for each in pools.values() if _take_out(each, set(given.nodes), uuids) and each is not pool]
    pool.nodes.extend(dict.fromkeys(given.nodes))
    pool.device_uuids.extend(dict.fromkeys(given.device_uuids))
    return await _apply(client, [(before[each.name], each) for each in (pool, *losers)])


async def remove_members(client: AsyncClient, content: Json) -> Json:
    given = filled(Pool(), content)
    before = _existing(await _pools(client), given.name)
    _take_out(pool := copy_of(before), set(given.nodes), set(given.device_uuids))
    return await _apply(client, [(before, pool)], release=[*given.nodes, *given.device_uuids])


def _take_out(pool: Pool, nodes: set[str], uuids: set[str]) -> bool:
    before = len(pool.nodes) + len(pool.device_uuids)
    pool.nodes[:] = [each for each in pool.nodes if each not in nodes]
    pool.device_uuids[:] = [each for each in pool.device_uuids if each not in uuids]
    return len(pool.nodes) + len(pool.device_uuids) < before


async def _pools(client: AsyncClient) -> dict[str, Pool]:
    return {status.pool.name: status.pool async for status in client.list_pools()}


def _existing(pools: dict[str, Pool], name: str) -> Pool:
    if name not in pools:
        raise NotFoundError(f"there is no pool {quoted(name)}")
    return pools[name]


async def _apply(client: AsyncClient, changes: Iterable[tuple[Pool, Pool]], release: Iterable[str] = ()) -> Json:
    pools, resets = patches_between(changes)
    return plain(await client.apply_pools(pools, resets=resets, release=release), "warnings")
