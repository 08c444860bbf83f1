"""Every node's cost, or the rule that refuses it, for the shapes of demand seen lately.

Asking again looks only at the rows that changed, and at one row for each state among them. That is also what lets
every decision keep its explanation.

A new shape starts from the ranking of a looser one, which many shapes share. No node costs it less than it costs that
one, so only the nodes that could be the cheapest are worked out exactly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Indexes, Mask, Numbers
from rackwise_scheduler.planner.model.demand import ShardDemand
from rackwise_scheduler.planner.rules.filter import FENCED_OFF, PASSED, Filter
from rackwise_scheduler.planner.rules.kinds import Reads
from rackwise_scheduler.planner.scores.preference import INFEASIBLE, NEAR_COST, cheapest, node_costs, prefers_by_id
from rackwise_scheduler.planner.search.tally import Tally

_STATES_KEPT = 128
_FEW_ROWS, _MANY_ROWS, _MANY_CHANGES, _MOST_LEFT_STALE = 3, 64, 1024, 256
_MOST_HOST_WATTS = 1 << 30


class _Judged(NamedTuple):
    """What is found out about some rows, with one value for each. `Ranking` says what each column means."""

    steps: Numbers
    costs: Numbers
    watts: Numbers
    slots: Numbers


class Ranking:
    """For one shape of shard, each node's cost or the step that refuses it, brought up to date when it is used."""

    def __init__(self, shard: ShardDemand, looser: Callable[[], "Ranking"] | None = None) -> None:
        self._looser = looser
        self.shard, self.filter = shard, Filter(shard)
        self.tally = Tally(self.filter)
        self.costs: Numbers = np.zeros(0, np.int64)
        """Those of rough rows may be too low. `cheapest` and `sharpen` mend that."""
        self._is_rough: Mask | None = None
        self.steps = np.zeros(0, np.uint16)
        self.watts = np.zeros(0, np.int32)
        """The least that the shard adds at its cards' limits, readings aside. 0 while there are no budgets."""
        self.slots: NDArray[np.unsignedinteger] = np.zeros(0, np.uint8)
        """A bit for each of the devices that its last request prefers."""
        self.all_powered_at = -1, -1
        """The position of the changes, and the version of the power terms, at which no passing node lacked power."""
        self._goes_by_state = self.filter.reads is Reads.STATE and not prefers_by_id(shard)
        self._position = -1
        self._basis: object = None
        self._tables: object = None
        self._by_state: dict[int, list[int]] = {}
        self._generation = -1

    def refresh(self, fleet: IndexedFleet) -> None:
        changes, (basis, identity) = fleet.changes, self._grounds(fleet)
        if self.filter.reads is Reads.ANYTHING:
            self._basis = None
        if self._position == changes.position and self._tables is identity and self._basis == basis:
            return
        changed = changes.since(self._position) if self._basis == basis else None
        rescore = self._tables is not identity
        if self._looser and (changed is None or rescore or len(changed) > _MANY_CHANGES):
            self._start_from(self._looser(), fleet)
            self._position, self._basis, self._tables = changes.position, basis, identity
            return
        fleet.pace.spend(8 + len(fleet.nodes) // 256 if changed is None else 1 + len(changed) // 64)
        self._position, self._basis, self._tables = changes.position, basis, identity
        if changed is None or rescore:
            self._by_state.clear()
        if changed is None:
            size = len(fleet.nodes)
            self.costs, self.steps = np.empty(size, np.int64), np.empty(size, np.uint16)
            self.watts, self.slots = np.empty(size, np.int32), np.empty(size, fleet.columns.slot_bits.dtype)
            self._update(fleet, np.arange(size))
            self.tally.start_again(self.steps)
        elif self._goes_by_state and len(changed) <= _FEW_ROWS and not rescore:
            self._update_from_memory(fleet, changed)
        else:
            rows = np.fromiter(changed, np.intp, len(changed))
            before = self.steps[rows]
            if rescore:  # No rule reads the tables, so a node that was refused still is.
                is_due = self.steps == PASSED
                is_due[rows] = True
                self._update(fleet, is_due.nonzero()[0])
            else:
                self._update(fleet, rows)
            after = self.steps[rows]
            moved = before != after
            self.tally.note(changed, zip(before[moved].tolist(), after[moved].tolist(), strict=True))

    def _grounds(self, fleet: IndexedFleet) -> tuple[object, object]:
        """What every row rests on, and what only the costs do."""
        tables = fleet.value_tables(self.shard.pool)
        return (fleet.changes.epoch, len(fleet.columns.slot_bits), bool(fleet.power.limits)), tables and tables.identity

    def _stale_rows(self, fleet: IndexedFleet) -> Indexes:
        """Brings it up to date, unless so few rows have changed that a stricter shape may as well judge them itself."""
        is_sound = (self._basis, self._tables) == self._grounds(fleet) and self.filter.reads is not Reads.ANYTHING
        if is_sound and fleet.changes.position - self._position <= _MOST_LEFT_STALE:
            changed = fleet.changes.since(self._position) or ()
        else:
            self.refresh(fleet)
            changed = ()
        return np.fromiter(changed, np.intp, len(changed))

    def cheapest(self, fleet: IndexedFleet, costs: Numbers, row: int) -> int:
        """The row that is truly the cheapest, given the one that looks it.

        `costs` are its own or a copy, in which some rows are ruled out.
        """
        is_rough, most = self._is_rough, None
        while is_rough is not None and is_rough.item(row) and costs.item(row) != INFEASIBLE:
            rows = ((costs < (most or min(costs.item(row) + NEAR_COST, INFEASIBLE))) & is_rough).nonzero()[0]
            self._update(fleet, rows)
            costs[rows] = self.costs[rows]
            row, most = int(costs.argmin()), min(int(costs[rows].min()) + 1, INFEASIBLE)
        return row

    def sharpen(self, fleet: IndexedFleet) -> None:
        if self._is_rough is not None:
            if len(rows := self._is_rough.nonzero()[0]):
                self._update(fleet, rows)
            self._is_rough = None

    def _start_from(self, looser: "Ranking", fleet: IndexedFleet) -> None:
        """The looser shape differs only in what the rules for nodes judge, and in having no fences."""
        stale = looser._stale_rows(fleet)
        fleet.pace.spend(4 + len(fleet.nodes) // 1024)
        shard, rates = self.shard, fleet.rates
        self.steps = self.filter.by_nodes_too(looser.filter, looser.steps, fleet)
        is_passing = self.steps == PASSED
        self.costs = looser.costs.copy()
        self.costs[(self.steps != looser.steps).nonzero()[0]] = INFEASIBLE
        self.watts, self.slots = looser.watts.copy(), looser.slots.copy()
        if fleet.power.limits and rates.core_milliwatts:
            own, others = (min(rates.core_watts(each.cpu_milli), _MOST_HOST_WATTS) for each in (shard, looser.shard))
            self.watts += own - others
        is_same_size = (shard.cpu_milli, shard.host_memory_mib) == (
            looser.shard.cpu_milli,
            looser.shard.host_memory_mib,
        )
        self._is_rough = None if is_same_size or not fleet.value_tables(shard.pool) else is_passing
        self._by_state.clear()
        # One pass does all that is sure to need it, since each costs much the same however few its rows.
        is_due, self.costs[stale] = np.zeros(len(self.steps), np.bool_), INFEASIBLE
        if self._is_rough is not None and (least := int((costs := self._with_power(fleet)).min())) != INFEASIBLE:
            is_due = costs < least + NEAR_COST
        is_due[stale] = True
        if fences := [fence.uuids for request in shard.requests for fence in request.fences]:
            rows = (self.steps > FENCED_OFF).nonzero()[0]
            is_due[rows] |= fleet.mask_of(*fences).take(rows, axis=0).any(axis=1)
        if len(rows := is_due.nonzero()[0]):
            self._update(fleet, rows)
        self.tally.start_again(self.steps)

    def _with_power(self, fleet: IndexedFleet) -> Numbers:
        """The costs of the nodes that are likely to be chosen from. The cheapest are often in racks that are full."""
        power, row = fleet.power, int(self.costs.argmin())
        if not power.limits or self.watts.item(row) <= power.headroom_watts(row):
            return self.costs
        costs = self.costs.copy()
        costs[(self.watts > power.headrooms_watts(slice(len(costs)))).nonzero()[0]] = INFEASIBLE
        return costs

    def _update(self, fleet: IndexedFleet, rows: Indexes) -> None:
        if self._is_rough is not None:
            self._is_rough[rows] = False
        if self._goes_by_state and len(rows) > _MANY_ROWS:
            leaders, index = fleet.states.distinct(fleet.columns, rows)
            found = _Judged(*(column.take(index) for column in self._judge(fleet, leaders)))
        else:
            found = self._judge(fleet, rows)
        self.steps[rows], self.watts[rows], self.slots[rows] = found.steps, found.watts, found.slots
        self.costs[rows] = found.costs | fleet.name_ranks()[rows]

    def _update_from_memory(self, fleet: IndexedFleet, changed: set[int]) -> None:
        """A run of like jobs takes node after node through the same states, and then needs no arithmetic at all."""
        codes, known = fleet.states.codes(fleet.columns), self._by_state
        if self._generation != fleet.states.generation or len(known) >= _STATES_KEPT:
            self._generation = fleet.states.generation
            known.clear()
        if new := [row for row in changed if codes.item(row) not in known]:
            rows = np.array(new)
            known.update(zip(codes[rows].tolist(), np.transpose(self._judge(fleet, rows)).tolist(), strict=True))
        moves, ranks = [], fleet.name_ranks()
        for row in changed:
            step, cost, self.watts[row], slots = known[codes.item(row)]
            if self._is_rough is not None:
                self._is_rough[row] = False
            if step != (before := self.steps.item(row)):
                moves.append((before, step))
            self.steps[row], self.costs[row], self.slots[row] = step, cost | ranks.item(row), slots % (1 << 64)
        self.tally.note(changed, moves)

    def _judge(self, fleet: IndexedFleet, rows: Indexes) -> _Judged:
        shard, (steps, admitted) = self.shard, self.filter.steps(fleet, rows)
        zeros = np.zeros(len(rows), np.int64)
        found = _Judged(steps, costs=zeros + INFEASIBLE, watts=zeros.copy(), slots=zeros)
        if not len(passing := (steps == PASSED).nonzero()[0]):
            return found
        if len(passing) < len(rows):
            rows, admitted = rows[passing], [each.take(passing, axis=0) for each in admitted]
        found.costs[passing], chosen = node_costs(fleet, rows, shard, admitted)
        if chosen:
            found.slots[passing] = chosen[-1].dot(fleet.columns.slot_bits)
        if fleet.power.limits:
            added, watts = fleet.columns.added_watts.take(rows, axis=0), fleet.rates.core_watts(shard.cpu_milli)
            found.watts[passing] = sum(
                (cheapest(added, may, request.count) for request, may in zip(shard.requests, admitted, strict=True)),
                min(watts, _MOST_HOST_WATTS),
            )
        return found
