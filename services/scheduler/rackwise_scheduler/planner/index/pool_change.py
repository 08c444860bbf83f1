"""Gives the fleet new pools, at a cost that follows the nodes of those that changed."""

import numpy as np

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.pools import PoolFacts, Pools


def change_pools(fleet: IndexedFleet, pools: Pools) -> None:
    before, after = fleet.pools.by_name, pools.by_name
    names = {name for name in before.keys() | after.keys() if _differ(before.get(name), after.get(name))}
    fleet.pools = pools
    if not names:
        return
    # A device's columns also follow its pool's time quantum, and the terms of the restricted pool that it was last in.
    retimed = {
        name for name in names & before.keys() & after.keys() if before[name].quantum_ms != after[name].quantum_ms
    }
    due = _rows_in(fleet, retimed)
    due.update(
        fleet.slot_of[uuid][0]
        for uuid, last in fleet.last_pools.items()
        if uuid in fleet.slot_of and (last in names or fleet.last_pool_differs(uuid))
    )
    suspects = _rows_in(fleet, names).union(*(fleet.rows_named_by(after[name]) for name in names & after.keys()))
    name_of = {code: name for name, code in fleet.pool_codes.items()}
    for name in sorted(after.keys() - before.keys()):
        fleet.pool_codes[name] = code = max(name_of) + 1
        name_of[code] = name
    due.update(filter(fleet.has_moved_pools, suspects - due))
    rows = sorted(due)
    codes = set(fleet.columns.pool_code[rows].ravel().tolist())
    for row in rows:
        fleet.refresh_pools(row)
    codes.update(fleet.columns.pool_code[rows].ravel().tolist())
    for name in before.keys() - after.keys():
        del fleet.pool_codes[name]
        fleet.mixes.pop(name, None)
    fleet.outdate_tables(names.union(name_of[code] for code in codes))
    fleet.facts_version += 1
    fleet.states.stale_rows.update(rows)
    fleet.note_everything()


def _differ(before: PoolFacts | None, after: PoolFacts | None) -> bool:
    return before is not after and before != after


def _rows_in(fleet: IndexedFleet, names: set[str]) -> set[int]:
    codes, columns, rows = [fleet.pool_codes.get(name, -1) for name in names], fleet.columns, slice(len(fleet.nodes))
    is_in = np.isin(columns.node_pool_code[rows], codes) | np.isin(columns.pool_code[rows], codes).any(axis=1)
    return set(is_in.nonzero()[0].tolist())
