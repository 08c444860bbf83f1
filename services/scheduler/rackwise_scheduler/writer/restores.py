"""Brings a scheduler that was restored from a backup into line with its nodes.

The backup may hold jobs that have ended since, and lacks those that have started since. So its jobs are unconfirmed
until something shows that they exist, and a node gets no new work until it has said what runs on it.
"""

import asyncio
import logging
from collections.abc import Collection

from rackwise.errors import UnavailableError
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.assignment_pb2 import HeldShard, Holdings, ReportAssignmentResponse
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise_scheduler.planner import Updates
from rackwise_scheduler.state import lifecycle
from rackwise_scheduler.state.assignments import Assignments
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.archive import Archive
from rackwise_scheduler.store.tables import Store
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.prices import PriceWriter
from rackwise_scheduler.writer.shards import ShardWriter

log = logging.getLogger(__name__)

_AWAITED = "the scheduler was restored from a backup, and the node has not yet said what runs on it"
_CHECK_SECONDS = 0.5


class Restores:
    """Settles, node by node, which of a backup's jobs still run."""

    def __init__(
        self,
        store: Store,
        state: State,
        allocations: AllocationWriter,
        shards: ShardWriter,
        assignments: Assignments,
        planner: Updates,
    ) -> None:
        self._planner, self._prices = planner, PriceWriter(store, state)
        self._state, self._allocations, self._shards, self._assignments = state, allocations, shards, assignments
        self._journal, self._archive = store.journal, Archive(store.journal.database)
        self._restore = store.journal.database.restore
        self._rollbacks_seen = 0
        self._marked: set[str] = set()
        if self._restore:
            assignments.backup_time_ns = self._restore.backup_time_ns
            state.views.nodes.observe(self._apply_node)
            state.marks.observe(self._apply_mark)
            self._doubt_all()

    async def run(self) -> None:
        """Clears the store's mark once every node that is up has been heard. A restart before then begins again."""
        state = self._state
        while self._journal.database.restore:
            try:
                if state.commits.rollbacks != self._rollbacks_seen:
                    self._doubt_all()
                await state.commits.settled()
                awaited = (node for node in state.fleet.nodes if self._assignments.awaits(node.name))
                if not state.views.inventory.is_stale() and all(node.silent for node in awaited):
                    await self._journal.clear_restore()
            except UnavailableError as error:
                log.debug("cannot store the outcome of a restore", extra={"cause": error.message})
            await asyncio.sleep(_CHECK_SECONDS)

    async def take(self, node: str, holdings: Holdings) -> ReportAssignmentResponse:
        answer = ReportAssignmentResponse()
        forgotten = answer.forgotten_allocation_ids
        for held in holdings.shards:
            if (allocation := await self._record_of(node, held)) is None:
                forgotten.append(held.allocation_id)
            elif not lifecycle.is_holding(allocation):
                answer.ended_allocation_ids.append(held.allocation_id)
        if self._assignments.awaits(node):
            if holdings.HasField("complete_time"):
                running = {held.allocation_id for held in holdings.shards}
                self._end_others(node, running, holdings.complete_time.ToNanoseconds())
            await self._state.commits.settled()
            if (holdings.final or not forgotten) and self._sees_foreign_use(holdings.foreign_device_uuids):
                self._assignments.hear_from(node)
                self._judge(node)
        return answer

    async def _record_of(self, node: str, held: HeldShard) -> pb.Allocation | None:
        """Also confirms the allocation, if it has that shard."""
        state = self._state
        if (allocation := state.allocations.latest.stored.get(held.allocation_id)) is None:
            await state.commits.settled()
            ended = await self._archive.by_id(held.allocation_id)
            is_its = ended and any(_is_held(ended, each, held) for each in ended.shards if each.node == node)
            return ended if is_its else None
        placed = state.allocations.latest.shard(allocation.id, node)
        if placed is None or not _is_held(allocation, placed.shard, held):
            if _was_waiting(allocation):
                why = f"it had started on {node} after the backup that was restored, and runs on without a booking"
                self._allocations.end(state.allocations.latest[allocation.id], pb.END_REASON_FORGOTTEN, why, final=True)
            return None
        self._allocations.confirm(allocation)
        if held.claimed and lifecycle.is_holding(allocation):
            self._shards.record_claim(placed)
        return allocation

    def _end_others(self, node: str, running: Collection[str], complete_ns: int) -> None:
        for allocation in self._state.bookings.on_nodes([node]):
            index = lifecycle.shard_index(allocation, node)
            is_claimed = index is not None and allocation.shards[index].state == pb.SHARD_STATE_CLAIMED
            would_be_listed = is_claimed and allocation.grant_time.ToNanoseconds() > complete_ns
            if would_be_listed and lifecycle.is_unconfirmed(allocation) and allocation.id not in running:
                why = f"it came back with a backup, and node {node} says that it had ended"
                self._allocations.end(allocation, pb.END_REASON_RELEASED, why, final=True)

    def _sees_foreign_use(self, uuids: Collection[str]) -> bool:
        return all((device := self._state.fleet.device(uuid)) and device.foreign_processes for uuid in uuids)

    def _doubt_all(self) -> None:
        assert self._restore is not None
        self._rollbacks_seen = self._state.commits.rollbacks
        self._prices.record_gap(self._restore)
        for allocation in list(self._state.allocations.latest.values()):
            asked = allocation.queue_time if allocation.HasField("queue_time") else allocation.grant_time
            if asked.ToNanoseconds() <= self._restore.restore_time_ns:
                self._allocations.doubt(allocation, self._restore.backup_time_ns)

    def _judge(self, node: str) -> None:
        """An operator's mark keeps work away as well, and its reason is shown first."""
        if node not in self._marked:
            self._planner.set_node_offline(node, _AWAITED if self._assignments.awaits(node) else None)

    def _apply_node(self, before: Node | None, after: Node | None) -> None:
        if after is not None and before is None:
            self._judge(after.name)

    def _apply_mark(self, before: OfflineMark | None, after: OfflineMark | None) -> None:
        if after is not None and after.node:
            self._marked.add(after.node)
        elif before is not None and before.node:
            self._marked.discard(before.node)
            self._judge(before.node)


def _is_held(allocation: pb.Allocation, shard: pb.Shard, held: HeldShard) -> bool:
    """Whether the allocation is, or was, booked on those very devices."""
    is_same = {device.uuid for device in shard.devices} == set(held.device_uuids)
    return is_same and allocation.end_reason != pb.END_REASON_FORGOTTEN


def _was_waiting(allocation: pb.Allocation) -> bool:
    """Whether the backup had it in the queue."""
    was_granted = 0 < allocation.grant_time.ToNanoseconds() <= allocation.unconfirmed_time.ToNanoseconds()
    return lifecycle.is_unconfirmed(allocation) and not was_granted
