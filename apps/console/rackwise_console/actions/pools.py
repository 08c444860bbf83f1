"""Making a pool, and changing its members."""

from collections.abc import Iterable, Sequence

from rackwise import AlreadyExistsError, AsyncClient, FailedPreconditionError, InvalidArgumentError, NotFoundError, Pool
from rackwise.facts.names import check_count, quoted
from rackwise.patches import patches_between
from rackwise.runtime.messages import copy_of
from rackwise.v1.pool_pb2 import ApplyPoolsRequest
from rackwise.v1.scheduler_pb2 import GetNodeUseRequest
from rackwise_console import limits
from rackwise_console.plain import Json, filled, plain


async def create(client: AsyncClient, content: Json) -> Json:
    pool = filled(Pool(), content)
    if pool.name in await _pools(client):
        raise AlreadyExistsError(f"there is already a pool {pool.name}", metadata={"field": "name"})
    return plain(await client.call(ApplyPoolsRequest(pools=[pool], as_read=[Pool(name=pool.name)])), "warnings")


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
    """With both nodes and GPUs, only those GPUs of the nodes leave, and the pool then names the others one by one."""
    given = filled(Pool(), content)
    check_count("nodes", given.nodes, limits.MAX_MEMBERS_MOVED)
    before = _existing(await _pools(client), given.name)
    uuids = set(given.device_uuids)
    if not _take_out(pool := copy_of(before), set(given.nodes), uuids):
        raise FailedPreconditionError(f"pool {pool.name} no longer names it, so nothing is changed")
    if given.nodes and uuids:
        of_nodes = (await client.call(GetNodeUseRequest(nodes=given.nodes))).nodes.values()
        pool.device_uuids.extend(
            {each.device_uuid for use in of_nodes for each in use.devices if each.pool == pool.name} - uuids
        )
    return await _apply(client, [(before, pool)], release=given.device_uuids or given.nodes)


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


async def _apply(client: AsyncClient, changes: Sequence[tuple[Pool, Pool]], release: Iterable[str] = ()) -> Json:
    """A list of members is replaced whole, so it is sent against the one that was read."""
    pools, resets = patches_between(changes)
    request = ApplyPoolsRequest(pools=pools, resets=resets, released=release, as_read=[each for each, _ in changes])
    response = await client.call(request)
    return plain(response, "warnings") | {"changed": bool(response.differences)}
