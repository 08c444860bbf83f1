"""Pure rules: which devices a change of the pools would take from a restricted pool and open to others."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from rackwise.errors import FailedPreconditionError
from rackwise.facts.names import check_count
from rackwise.limits import MAX_NODES
from rackwise.v1.pool_pb2 import Pool, PoolDifference
from rackwise_scheduler.planner import DEFAULT_POOL, Fleet, NodeFacts, PoolFacts, Pools
from rackwise_scheduler.spec.pool_terms import pool_facts

_NODES_SHOWN = 3


def check_openings(
    fleet: Fleet, stored: Mapping[str, Pool], differences: Sequence[PoolDifference], released: Collection[str]
) -> set[str]:
    """Raises if a device would be opened that the call does not name. Gives those that leave their last pool."""
    check_count("released", released, MAX_NODES)
    released = frozenset(released)
    if not fleet.last_pools:
        return set()
    changed = {each.after.name or each.before.name: each.after for each in differences}
    pools = Pools(tuple(pool_facts(pool) for pool in {**stored, **changed}.values() if pool.name))
    leaving: set[str] = set()
    opened: dict[tuple[PoolFacts, PoolFacts], list[str]] = {}
    for node, uuid, last, pool in _moves(fleet, pools):
        # A pool that this call widens has lost its restriction by name.
        terms = pools.by_name.get(last.name, last)
        is_given = pool.names(uuid, node) or (pool.name != DEFAULT_POOL and pool.name in changed)
        if not released.isdisjoint((last.name, node.name, uuid)) or not pool.is_wider_than(terms):
            leaving.add(uuid)
        elif pool.name == fleet.pool_of(uuid).name and pools.has_strayed(uuid, node, pool, last.name):
            continue  # It was withheld already, and still is.
        elif is_given:
            leaving.add(uuid)
        else:
            opened.setdefault((last, pool), []).append(node.name)
    for (last, pool), nodes in opened.items():
        raise _would_open(last, pool, nodes, is_removed=last.name not in pools.by_name)
    return leaving


def _moves(fleet: Fleet, pools: Pools) -> Iterator[tuple[NodeFacts, str, PoolFacts, PoolFacts]]:
    """Each device that would not be in its last restricted pool, with that pool and the one that it would be in."""
    for node in fleet.nodes:
        if uuids := [device.uuid for device in node.devices if device.uuid in fleet.last_pools]:
            of_node = pools.of_node(node)
            for uuid in uuids:
                last, pool = fleet.pools.by_name.get(fleet.last_pools[uuid]), pools.of_device(uuid, node, of_node)
                if last and last.name != pool.name:
                    yield node, uuid, last, pool


def _would_open(last: PoolFacts, pool: PoolFacts, nodes: Sequence[str], *, is_removed: bool) -> FailedPreconditionError:
    names = list(dict.fromkeys(nodes))
    shown = ", ".join(names[:_NODES_SHOWN]) + f" and {len(names) - _NODES_SHOWN} more" * (len(names) > _NODES_SHOWN)
    whose = f"private to {last.tenant}" if last.tenant else "only for its users"
    command = f"rackwise pools {'remove' if is_removed else 'set'} {last.name} --release-gpus"
    return FailedPreconditionError(
        f"pool {last.name} is {whose}, and this would open {len(nodes)} of its GPUs, on {shown}, to the users of pool "
        f"{pool.name}; add them to another pool first, or name them as released, as `{command}` does",
        reason="WOULD_OPEN",
        metadata={"subject": last.name},
    )
