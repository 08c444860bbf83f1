"""Records when a job's or a reservation's hardware was of no use to its tenant, which is not billed."""

from collections.abc import Sequence

from rackwise.runtime.messages import copy_of
from rackwise.runtime.timing.clock import timestamp
from rackwise.runtime.timing.slices import Steps
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT, HEALTH_QUARANTINED
from rackwise.v1.inventory_pb2 import NODE_STATE_READY, Node
from rackwise.v1.reservation_pb2 import Reservation
from rackwise.v1.usage_pb2 import Downtime
from rackwise_scheduler.metering.lines import reservation_owner
from rackwise_scheduler.spec.reservation_terms import is_open
from rackwise_scheduler.state.lifecycle import is_holding
from rackwise_scheduler.state.records import Records
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.findings import FindingsWriter


class DowntimeRecorder:
    """Begins and ends a downtime as a job's or a reservation's hardware fails and recovers."""

    def __init__(self, state: State, downtimes: Records[Downtime], writer: FindingsWriter) -> None:
        self._state, self._fleet, self._writer = state, state.fleet, writer
        self._windows = state.tenancy.windows
        self._open: dict[str, Downtime] = {}
        self._troubled_nodes: set[str] = set()
        self._changed_nodes: set[str] = set()
        self._changed_jobs: set[str] = set()
        self._with_losses: dict[str, str] = {}
        self._lost_cards: set[str] = set()
        self._have_losses_changed = False
        self._rollbacks_seen = -1
        downtimes.observe(self._apply)
        state.views.nodes.observe(self._apply_node)
        state.allocations.observe(self._apply_allocation)
        state.tenancy.reservations.observe(self._apply_reservation)

    def steps(self) -> Steps[None]:
        state = self._state
        if not state.commits.can_commit() or state.views.inventory.is_stale():
            return
        if self._rollbacks_seen != state.commits.rollbacks:
            # After a start or a failed commit, any stored record may be out of date.
            self._rollbacks_seen, self._have_losses_changed = state.commits.rollbacks, True
            self._changed_nodes |= self._troubled_nodes
            self._changed_jobs.update(self._open.keys() - self._with_losses.keys())
        owners = sorted(self._changed_jobs.union(state.bookings.ids_on(self._changed_nodes)))
        self._changed_nodes.clear()
        self._changed_jobs.clear()
        for owner in owners:
            self._record(owner, *self._down_in(state.allocations.latest.get(owner)))
            yield
        if self._have_losses_changed:
            yield from self._record_losses()

    def _record_losses(self) -> Steps[None]:
        self._have_losses_changed, self._lost_cards = False, set()
        for owner, key in list(self._with_losses.items()):
            lost = self._lost_by(reservation := self._state.tenancy.reservations.latest.get(key))
            self._record(owner, [], lost or [])
            if reservation is None or lost is None:
                del self._with_losses[owner]
            else:
                self._lost_cards.update(reservation.lost_device_uuids)
            yield

    def _down_in(self, allocation: Allocation | None) -> tuple[list[int], list[str]]:
        shards = allocation.shards if allocation and is_holding(allocation) else ()
        down = {index for index, shard in enumerate(shards) if self._is_node_down(shard.node)}
        grants = (grant for index, shard in enumerate(shards) if index not in down for grant in shard.devices)
        return sorted(down), sorted({grant.uuid for grant in grants if self._has_failed(grant.uuid)})

    def _lost_by(self, reservation: Reservation | None) -> list[str] | None:
        """A lost card still counts if the tenant's job works on it, or if a foreign process could be the tenant's."""
        if reservation is None or not (is_open(reservation) and reservation.lost_device_uuids):
            return None

        def is_used(uuid: str) -> bool:
            card = self._fleet.device(uuid)
            return self._windows.is_in_use_by(reservation.tenant, uuid) or bool(card and card.foreign_processes)

        return [uuid for uuid in reservation.lost_device_uuids if self._has_failed(uuid) or not is_used(uuid)]

    def _is_node_down(self, name: str) -> bool:
        row = self._fleet.row_of.get(name)
        return row is None or self._fleet.nodes[row].silent or self._fleet.nodes[row].retired

    def _has_failed(self, uuid: str) -> bool:
        """A card that is only hot, or could not be read, still works."""
        card = self._fleet.device(uuid)
        if card is None or card.missing or card.quarantined or card.retired:
            return True
        return self._is_node_down(self._fleet.nodes[self._fleet.slot_of[uuid][0]].name)

    def _record(self, owner: str, shards: Sequence[int], uuids: Sequence[str]) -> None:
        commits, now = self._state.commits, timestamp(self._state.billing.metered_ns(self._state.clock.now_ns()))
        if current := self._open.get(owner):
            if (list(current.shards), list(current.device_uuids)) == (shards, uuids):
                return
            ended = copy_of(current)
            ended.end_time.CopyFrom(now)
            self._writer.put_downtime(ended)
        if shards or uuids:
            began = Downtime(
                owner=owner, revision=commits.next_revision, shards=shards, device_uuids=uuids, start_time=now
            )
            self._writer.put_downtime(began)

    def _apply(self, before: Downtime | None, after: Downtime | None) -> None:
        if before is not None:
            del self._open[before.owner]
        if after is not None:
            self._open[after.owner] = after

    def _apply_node(self, before: Node | None, after: Node | None) -> None:
        name, self._have_losses_changed = (after or before or Node()).name, True
        if name in self._troubled_nodes:
            self._troubled_nodes.remove(name)
            self._changed_nodes.add(name)
        if after is None or _is_troubled(after):
            self._troubled_nodes.add(name)
            self._changed_nodes.add(name)
        elif before is not None and len(before.devices) != len(after.devices):
            self._changed_nodes.add(name)

    def _apply_allocation(self, before: Allocation | None, after: Allocation | None) -> None:
        if self._lost_cards and (changed := after if after and after.shards else before):
            uuids = (grant.uuid for shard in changed.shards for grant in shard.devices)
            self._have_losses_changed |= not self._lost_cards.isdisjoint(uuids)
        if before is not None and before.id in self._open:
            self._changed_jobs.add(before.id)
        elif after is not None and after.adopted:  # Only adoption books a card that has already failed.
            self._changed_jobs.add(after.id)

    def _apply_reservation(self, before: Reservation | None, after: Reservation | None) -> None:
        self._have_losses_changed = True
        for each in filter(None, (before, after)):
            if (is_open(each) and each.lost_device_uuids) or reservation_owner(each) in self._open:
                self._with_losses[reservation_owner(each)] = self._state.tenancy.reservations.key_of(each)


def _is_troubled(node: Node) -> bool:
    return node.state != NODE_STATE_READY or any(
        each.state != DEVICE_STATE_PRESENT or each.health == HEALTH_QUARANTINED for each in node.devices
    )
