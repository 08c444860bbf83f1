"""Pure rules: what a set of pools would change, and whether each device would be in just one."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from rackwise.errors import invalid_field
from rackwise.facts.names import check_count
from rackwise.limits import MAX_POOLS
from rackwise.patches import only_fields, patched, paths_by_name
from rackwise.v1.patch_pb2 import FieldReset
from rackwise.v1.pool_pb2 import Pool, PoolDifference
from rackwise_scheduler.planner import DEFAULT_POOL, Fleet, NodeFacts, Pools
from rackwise_scheduler.spec.pool_terms import pool_facts, read_pool

_MAX_WARNINGS = 20


def plan_pools(
    wanted: Sequence[Pool],
    stored: Mapping[str, Pool],
    fleet: Fleet,
    *,
    prune: bool,
    removed: Collection[str] = (),
    resets: Sequence[FieldReset] = (),
) -> tuple[list[PoolDifference], list[str]]:
    """The differences, and warnings. Raises if any pool is wrong."""
    check_count("pools", wanted, MAX_POOLS)
    check_count("removed_names", removed, MAX_POOLS)
    given: dict[str, Pool] = {}
    fields: dict[str, str] = {}
    paths = paths_by_name(resets, Pool.DESCRIPTOR, {each.name for each in wanted})
    for index, each in enumerate(wanted):
        before = stored.get(each.name)
        if prune and before:
            before = only_fields(before, ("tenant", "users", "max_duration"))  # Only a reset lifts these.
        pool = read_pool(f"pools[{index}]", patched(before, each, paths.get(each.name, ())))
        if pool.name in given or pool.name in removed:
            raise invalid_field(f"pools[{index}].name", f"repeats {pool.name}")
        given[pool.name], fields[pool.name] = pool, f"pools[{index}]"
    kept = {} if prune else {name: pool for name, pool in stored.items() if name not in given and name not in removed}
    after = kept | given
    check_count("pools, with those already set,", after, MAX_POOLS)
    _check_named_once(after, fields)
    known = fleet.pools.by_name
    pools = Pools(tuple(pool_facts(pool) if name in given else known[name] for name, pool in after.items()))
    changed = {name for name, pool in given.items() if pool != stored.get(name)}
    # Only the nodes that these pools could have need be looked at, however many other pools there are.
    rows = set[int]().union(*(fleet.rows_named_by(pools.by_name[name]) for name in given))
    nodes = [node for row in sorted(rows) if not (node := fleet.nodes[row]).retired]
    _check_selected_once(pools, nodes, {name: fields[name] for name in changed})
    differences = [
        PoolDifference(before=stored.get(name), after=pool) for name, pool in given.items() if name in changed
    ]
    differences += [PoolDifference(before=stored[name]) for name in sorted(stored.keys() - after.keys())]
    return differences, list(islice(_warnings(pools, given, nodes), _MAX_WARNINGS))


def _check_named_once(pools: Mapping[str, Pool], fields: Mapping[str, str]) -> None:
    for kind in ("nodes", "device_uuids"):
        owners: dict[str, str] = {}
        for pool in pools.values():
            for member in getattr(pool, kind):
                if (owner := owners.setdefault(member, pool.name)) != pool.name:
                    raise invalid_field(f"{fields[pool.name]}.{kind}", f"names {member}, which is in pool {owner}")


def _check_selected_once(pools: Pools, nodes: Sequence[NodeFacts], fields: Mapping[str, str]) -> None:
    for node in nodes:
        names = [pool.name for pool in pools.selecting(node)]
        ours = next((name for name in names if name in fields), None)
        if ours and len(names) > 1 and node.name not in pools.of_node(node).nodes:
            other = next(name for name in names if name != ours)
            raise invalid_field(
                f"{fields[ours]}.selector", f"matches node {node.name}, and so does that of pool {other}"
            )


def _warnings(pools: Pools, given: Mapping[str, Pool], nodes: Sequence[NodeFacts]) -> Iterator[str]:
    members: Counter[str] = Counter()
    pool_of_node, pool_of_device = {}, {}
    for node in nodes:
        of_node = pools.of_node(node)
        pool_of_node[node.name] = of_node.name
        members[of_node.name] += not node.devices
        for device in node.devices:
            pool_of_device[device.uuid] = pools.of_device(device.uuid, node, of_node).name
            members[pool_of_device[device.uuid]] += 1
    for pool in given.values():
        for names, pool_of in ((pool.nodes, pool_of_node), (pool.device_uuids, pool_of_device)):
            for name in names:
                if pool_of.get(name) != pool.name:
                    why = f"is not in site {pool.site}" if name in pool_of else "is not in the fleet"
                    yield f"pool {pool.name} names {name}, which {why}"
        if pool.name != DEFAULT_POOL and not members[pool.name]:
            yield f"pool {pool.name} has no devices"
