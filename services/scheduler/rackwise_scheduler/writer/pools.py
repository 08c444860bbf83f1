"""Every change to a pool. It records which devices are in restricted ones, so that one that slips out can be withheld.

Labels and names change in inventory, which cannot refuse on the scheduler's behalf, and they may change while the
scheduler is down. So what was true before has to be stored.
"""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass
from itertools import islice

from rackwise.conflicts import require_as_read
from rackwise.errors import FailedPreconditionError
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1 import pool_pb2 as pb
from rackwise.v1.capacity_pb2 import OwnerLoad
from rackwise.v1.tenant_pb2 import TenantDifference
from rackwise_scheduler.admission import Guarantees
from rackwise_scheduler.planner import DEFAULT_POOL, NodeFacts
from rackwise_scheduler.spec.guarantee_terms import (
    cards_after,
    changed_guarantees,
    check_keepable,
    not_yet_kept,
    shut_out,
)
from rackwise_scheduler.spec.pool_changes import plan_pools
from rackwise_scheduler.spec.pool_openings import check_openings
from rackwise_scheduler.spec.pool_terms import quantum_resets
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.views import require_fresh
from rackwise_scheduler.store.tables import Store
from rackwise_scheduler.writer.actor import as_scheduler

_MOST_SHUT_OUT = 10


@dataclass(frozen=True, slots=True)
class PoolWriter:
    """Sets and removes pools, and records their members and their owners' load."""

    _store: Store
    _state: State

    def apply(
        self,
        request: pb.ApplyPoolsRequest,
        *,
        validate_only: bool,
        tenants_being_set: Set[str] = frozenset(),
        tenant_changes: Sequence[TenantDifference] = (),
    ) -> pb.ApplyPoolsResponse:
        require_fresh(self._state.views.inventory)
        stored = self._state.sharing.pools.latest
        default = self._state.sharing.pool(DEFAULT_POOL)
        differences, warnings = plan_pools(
            request.pools,
            stored,
            self._state.fleet,
            prune=request.prune,
            removed=request.removed_names,
            resets=[*request.resets, *quantum_resets(request.pools, request.resets, stored)],
        )
        as_read = {pool.name: pool for pool in request.as_read}
        require_as_read(
            "pool", as_read, differences, lambda name: default if name == DEFAULT_POOL else pb.Pool(name=name)
        )
        for each in differences:
            if each.after.tenant not in ("", each.before.tenant):
                self._state.tenancy.require_known(each.after.tenant, being_set=tenants_being_set)
        self._require_removable(differences)
        warnings += self.check_guarantees(tenant_changes, differences)
        leaving = check_openings(self._state.fleet, stored, differences, request.released)
        if not validate_only and (differences or leaving):
            self._put_pools(differences)
            self.record_fleet(leaving)
            self._state.pending.catch_up()  # Otherwise the next question would be the one to move its jobs.
        return pb.ApplyPoolsResponse(differences=differences, warnings=warnings)

    def check_guarantees(
        self, tenants: Sequence[TenantDifference], pools: Sequence[pb.PoolDifference] = ()
    ) -> list[str]:
        """Raises unless every pool could keep its guarantees after these changes. Gives warnings."""
        state, stored = self._state, self._state.tenancy.guarantees
        changed = changed_guarantees(stored, tenants)
        after = {pool: each for pool, each in ({**stored, **changed} if pools else changed).items() if each.by_tenant}
        if not after:
            return []
        require_fresh(state.views.inventory)
        state.sharing.pool(DEFAULT_POOL)
        for name in {each.before.name for each in pools if not each.HasField("after")} & after.keys() - {DEFAULT_POOL}:
            message = f"pool {name} cannot be removed while tenant {min(after[name].by_tenant)} has a guarantee there"
            raise FailedPreconditionError(message, reason="HELD")
        had = state.capacity.cards_by_model
        has = cards_after(state.fleet, had, state.sharing.pools.latest, pools)
        for pool, each in sorted(after.items()):
            check_keepable(pool, stored.get(pool) or Guarantees(), each, had(pool), has(pool))
        firm = state.tenancy.firm_use(changed.keys() & after.keys())
        warnings = [text for pool in sorted(firm) for text in not_yet_kept(pool, after[pool], has(pool), firm[pool])]
        terms = {name: state.sharing.pools.latest.get(name) for name in changed}
        terms |= {each.after.name: each.after for each in pools}
        private = (text for name in sorted(after) if (new := terms.get(name)) for text in shut_out(new, after[name]))
        return [*warnings, *islice(private, _MOST_SHUT_OUT)]

    def report_owner_load(self, pool: str, load: float) -> OwnerLoad:
        stored = self._state.tenancy.owner_loads.latest.get(self._state.sharing.pool(pool).name)
        if stored is None or stored.load != load:
            stored = OwnerLoad(pool=pool, load=load, change_time=timestamp(self._state.clock.now_ns()))
            self._store.journal.put(self._store.owner_loads, stored, "owner_load.reported")
        return stored

    def record_fleet(self, leaving: Collection[str] = ()) -> None:
        """`leaving` has the devices that an operator has let go of."""
        self._state.sharing.pool(DEFAULT_POOL)
        fleet = self._state.fleet
        restricted = {name for name, pool in fleet.pools.by_name.items() if pool.is_restricted}
        self._forget([uuid for uuid, pool in fleet.last_pools.items() if uuid in leaving or pool not in restricted])
        for node in fleet.nodes if restricted else ():
            self.record_node(node)

    def record_node(self, node: NodeFacts) -> None:
        self._state.sharing.pool(DEFAULT_POOL)
        fleet, members, moved, joined = self._state.fleet, self._store.members, list[str](), dict[str, list[str]]()
        for uuid in (device.uuid for device in node.devices if device.uuid in fleet.slot_of):
            pool = fleet.pool_of(uuid)
            if fleet.last_pools.get(uuid) != pool.name and not fleet.is_withheld(uuid):
                if uuid in fleet.last_pools:
                    moved.append(uuid)
                if pool.is_restricted:
                    joined.setdefault(pool.name, []).append(uuid)
        self._forget(moved)
        for name, uuids in joined.items():
            record = pb.PoolMembers(pool=name, node=node.name)
            stored = members.latest.get(members.key_of(record), record)
            self._put_members(stored, [*stored.device_uuids, *uuids])

    def _forget(self, uuids: Iterable[str]) -> None:
        gone = set(uuids)
        for key in sorted({self._state.sharing.members_key_of[uuid] for uuid in gone}):
            stored = self._state.sharing.members.latest[key]
            self._put_members(stored, [uuid for uuid in stored.device_uuids if uuid not in gone])

    def _put_members(self, stored: pb.PoolMembers, uuids: list[str]) -> None:
        record = pb.PoolMembers(pool=stored.pool, node=stored.node, device_uuids=sorted(uuids))
        with as_scheduler():
            self._store.journal.put(self._store.members, record, "pool.members_changed", removed=not uuids)

    def _require_removable(self, differences: Sequence[pb.PoolDifference]) -> None:
        removed = {each.before.name for each in differences if not each.HasField("after")} - {DEFAULT_POOL}
        live = self._state.allocations.latest.values(), self._state.submissions.all.latest.values()
        for job in (each.job for kind in live for each in kind) if removed else ():
            if job.pool in removed:
                raise FailedPreconditionError(
                    f"pool {job.pool} cannot be removed while it has {job.tenant}/{job.id}", reason="HELD"
                )
        for window in self._state.tenancy.windows.open.values():
            if window.pool in removed:
                raise FailedPreconditionError(
                    f"pool {window.pool} cannot be removed while it has reservation {window.tenant}/{window.id}",
                    reason="HELD",
                )

    def _put_pools(self, differences: Sequence[pb.PoolDifference]) -> None:
        for difference in differences:
            if difference.HasField("after"):
                self._store.journal.put(self._store.pools, difference.after, "pool.set")
            else:
                self._store.journal.put(self._store.pools, difference.before, "pool.removed", removed=True)
                if load := self._state.tenancy.owner_loads.latest.get(difference.before.name):
                    self._store.journal.put(self._store.owner_loads, load, "owner_load.removed", removed=True)
