"""Pools, with their terms and what is free in them, and the GPUs that could be given to one."""

from collections.abc import Mapping, Sequence

from rackwise import Node
from rackwise.v1.device_pb2 import DEVICE_STATE_RETIRED
from rackwise.v1.inventory_pb2 import GetNodeRequest, ListNodesRequest
from rackwise.v1.node_use_pb2 import NodeUse
from rackwise.v1.pool_pb2 import ListPoolsRequest, PoolStatus
from rackwise.v1.scheduler_pb2 import GetNodeUseRequest
from rackwise_console import limits
from rackwise_console.pages import full_page
from rackwise_console.plain import Json, as_read, plain
from rackwise_console.sessions import Session

_MEMBERS_NAMED = 100


async def pools(session: Session, query: Mapping[str, str]) -> Json:
    if name := query.get("name"):
        return {"pools": [_row(each) async for each in session.client.list_pools() if each.pool.name == name]}
    found, token = await full_page(session.client, ListPoolsRequest(), "pools", query, limits.PAGE_POOLS)
    return {"pools": list(map(_row, found)), "next": token}


async def pool_gpus(session: Session, query: Mapping[str, str]) -> Json:
    """A page of nodes, or one node, with each GPU's pool and jobs."""
    nodes: Sequence[Node]
    if name := query.get("node"):
        nodes, token = [(await session.client.call(GetNodeRequest(node=name))).node], ""
    else:
        nodes, token = await full_page(session.client, ListNodesRequest(domain=query.get("domain", "")), "nodes", query)
    use = (await session.client.call(GetNodeUseRequest(nodes=[node.name for node in nodes]))).nodes
    return {"nodes": [{"name": node.name, "devices": _gpus(node, use[node.name])} for node in nodes], "next": token}


def _row(status: PoolStatus) -> Json:
    pool = status.pool
    members = len(pool.nodes) + len(pool.device_uuids)
    del pool.nodes[_MEMBERS_NAMED:], pool.device_uuids[_MEMBERS_NAMED:], pool.users[_MEMBERS_NAMED:]
    del status.withheld_nodes[_MEMBERS_NAMED:]
    return plain(status) | {"members": members, "as_read": as_read(pool)}


def _gpus(node: Node, use: NodeUse) -> list[Json]:
    use_of = {each.device_uuid: each for each in use.devices}
    return [
        plain(device, "uuid", "model")
        | {"pool": found.pool, "jobs": [f"{each.tenant}/{each.job_id}" for each in found.holders]}
        for device in node.devices
        if device.state != DEVICE_STATE_RETIRED and (found := use_of.get(device.uuid))
    ]
