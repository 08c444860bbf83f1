"""Moves what the scheduler keeps by a node's name to the name under which its host has come back.

Inventory lists a node's former names for as long as no other host has them. So this needs no record of its own: a
restart, a failed commit or a fleet file that still has the old name is put right in the same way.
"""

from collections.abc import Iterable
from dataclasses import replace

from rackwise.runtime.messages import copy_of
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise.v1.pool_pb2 import Pool
from rackwise_scheduler.planner import Updates
from rackwise_scheduler.state.node_facts import node_facts
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import Store, mark_key
from rackwise_scheduler.writer.actor import as_scheduler
from rackwise_scheduler.writer.allocations import AllocationWriter


class Renames:
    """Moves marks, pools, layouts and jobs to a node's new name. Until it has, the node takes no work."""

    def __init__(self, store: Store, state: State, allocations: AllocationWriter, planner: Updates) -> None:
        self._planner = planner
        self._store, self._state, self._allocations = store, state, allocations
        self._held_back: set[str] = set()
        self._renamed_to: dict[str, str] = {}
        self._due: set[str] = set()  # Former names that something may still be kept under.
        self._asks_are_due = False
        self._pool_of: dict[str, str] = {}
        state.sharing.pools.observe(self._apply_pool)
        state.marks.observe(lambda _, mark: self._note([mark.node]) if mark else None)
        state.sharing.layouts.observe(lambda _, layout: self._note([layout.node]) if layout else None)
        state.allocations.observe(self._apply_allocation, from_now=True)
        state.views.nodes.observe(self._apply_node)

    def tick(self) -> None:
        self._follow_due()
        if self._asks_are_due and self._state.commits.can_commit():
            self._asks_are_due = False
            with as_scheduler():
                for allocation in list(self._state.allocations.latest.values()):
                    self._move_allocation(allocation)

    def _apply_node(self, before: Node | None, after: Node | None) -> None:
        if after is not None and after.name in self._held_back:
            self._show(after.name)
        earlier = set(before.former_names if before else ())
        for name in earlier:
            if before and self._renamed_to.get(name) == before.name:
                del self._renamed_to[name]
        if after is not None and after.former_names:
            self._renamed_to.update(dict.fromkeys(after.former_names, after.name))
            self._asks_are_due |= not earlier.issuperset(after.former_names)
            self._note(name for name in after.former_names if name not in earlier)
            self._follow_due()  # At once, so that no grant comes between.

    def _apply_pool(self, before: Pool | None, after: Pool | None) -> None:
        for name in before.nodes if before else ():
            if before and self._pool_of.get(name) == before.name:
                del self._pool_of[name]
        if after is not None:
            self._pool_of.update(dict.fromkeys(after.nodes, after.name))
            self._note(after.nodes)

    def _apply_allocation(self, _before: Allocation | None, after: Allocation | None) -> None:
        if self._renamed_to and after is not None:
            self._note(shard.node for shard in after.shards)
            self._asks_are_due |= not self._renamed_to.keys().isdisjoint(after.allowed_nodes)

    def _note(self, names: Iterable[str]) -> None:
        for name in filter(self._renamed_to.__contains__, names):
            self._due.add(name)
            if (new_name := self._renamed_to[name]) not in self._held_back:
                self._held_back.add(new_name)
                self._show(new_name)

    def _show(self, name: str) -> None:
        if node := self._state.views.nodes.items.get(name):
            facts = node_facts(node)
            self._planner.set_node(replace(facts, silent=True) if name in self._held_back else facts)

    def _follow_due(self) -> None:
        if not self._held_back or not self._state.commits.can_commit():
            return
        with as_scheduler():
            for former in sorted(self._due & self._renamed_to.keys()):
                name = self._renamed_to[former]
                self._move_mark(former, name)
                self._move_pool(former, name)
                self._move_layouts(former, name)
                for allocation in self._state.bookings.on_nodes([former]):
                    self._move_allocation(allocation)
        self._due.clear()
        while self._held_back:
            self._show(self._held_back.pop())

    def _move_mark(self, former: str, name: str) -> None:
        journal, marks = self._store.journal, self._store.marks
        if mark := marks.latest.get(mark_key(OfflineMark(node=former))):
            moved = copy_of(mark)
            moved.node = name
            stored = marks.latest.get(mark_key(moved))
            if stored is None or (moved.drain and not stored.drain):
                journal.put(marks, moved, "mark.set")
            journal.put(marks, mark, "mark.removed", removed=True)

    def _move_pool(self, former: str, name: str) -> None:
        """A pool that an operator has given the new name keeps it."""
        pools = self._store.pools
        if former in self._pool_of:
            pool = copy_of(pools.latest[self._pool_of[former]])
            pool.nodes[:] = sorted({*pool.nodes, *([] if name in self._pool_of else [name])} - {former})
            self._store.journal.put(pools, pool, "pool.set")

    def _move_layouts(self, former: str, name: str) -> None:
        fleet, layouts = self._state.fleet, self._store.layouts
        for device in fleet.nodes[fleet.row_of[name]].devices:
            if (layout := layouts.latest.get(device.uuid)) and layout.node == former:
                moved = copy_of(layout)
                moved.node = name
                self._store.journal.put(layouts, moved, "layout.node_renamed")

    def _move_allocation(self, before: Allocation) -> None:
        names, nodes = self._renamed_to, {shard.node for shard in before.shards}
        if names.keys().isdisjoint(nodes.union(before.allowed_nodes)):
            return
        after = copy_of(before)
        after.allowed_nodes[:] = sorted({names.get(node, node) for node in before.allowed_nodes})
        for shard in after.shards:
            if names.get(shard.node, shard.node) not in nodes:  # A job has at most one shard on a node.
                shard.node = names[shard.node]
        if after != before:
            self._allocations.put(after, "allocation.node_renamed")
