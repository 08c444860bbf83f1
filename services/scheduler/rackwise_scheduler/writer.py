"""The one place where the scheduler's state changes.

Every method decides from memory and returns without waiting, so decisions never interleave. Whoever tells a caller
the result waits for the journal first.
"""

import secrets
from collections.abc import Collection as Names
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rackwise.errors import AlreadyExistsError, FailedPreconditionError
from rackwise.facts.names import quoted
from rackwise.limits import MAX_REQUEST_IDS
from rackwise.runtime.clock import Clock
from rackwise.runtime.messages import copy_of
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.job_pb2 import Job
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise.v1.mig_pb2 import MigLayout
from rackwise.v1.pool_pb2 import PoolDifference
from rackwise.v1.power_pb2 import PowerAlarm
from rackwise_scheduler import lifecycle
from rackwise_scheduler.decisions import fill_allocation, refusal_error
from rackwise_scheduler.partitioning import profile_on, require_free_to_partition
from rackwise_scheduler.planner.decision import Refusal
from rackwise_scheduler.planner.demand import JobDemand
from rackwise_scheduler.planner.facts import DeviceFacts
from rackwise_scheduler.planner.planner import Planner
from rackwise_scheduler.planner.pools import DEFAULT_POOL
from rackwise_scheduler.planner.sharing.mig_geometry import packed_starts
from rackwise_scheduler.pool_terms import in_pool
from rackwise_scheduler.state.bookings import Bookings
from rackwise_scheduler.state.ended_requests import EndedRequests
from rackwise_scheduler.state.sharing import Sharing
from rackwise_scheduler.state.views import Views, require_fresh
from rackwise_scheduler.store.tables import mark_key

_HOLDERS_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Ask:
    job: Job
    demand: JobDemand
    request_id: str = ""
    allowed_nodes: Names[str] = ()
    validate_only: bool = False


@dataclass(frozen=True, slots=True)
class AlreadyEnded:
    """The request was granted before, and its allocation has since ended."""

    allocation_id: str


@dataclass(frozen=True, slots=True)
class Writer:
    journal: Journal
    allocations: Collection[pb.Allocation]
    marks: Collection[OfflineMark]
    alarms: Collection[PowerAlarm]
    sharing: Sharing
    planner: Planner
    bookings: Bookings
    ended_requests: EndedRequests
    views: Views
    clock: Clock
    default_grace_ns: int

    def allocate(self, ask: Ask) -> pb.Allocation | AlreadyEnded:
        if ask.request_id and (ended_id := self.ended_requests.allocation_id(ask.job, ask.request_id)):
            return AlreadyEnded(ended_id)
        if existing := self.bookings.of_job(ask.job.tenant, ask.job.id):
            return self._asked_again(existing, ask)
        if not ask.validate_only:
            self.planner.fleet.note_demand(ask.demand.shard)
        allocation = self.plan(ask)
        if ask.validate_only:
            return allocation
        # Ids sort in the order of their grants. The random part keeps them unique after a commit is taken back.
        allocation.id = f"a{self.journal.next_revision:09x}-{secrets.token_hex(4)}"
        allocation.state = pb.ALLOCATION_STATE_ACTIVE
        for shard in allocation.shards:
            shard.state = pb.SHARD_STATE_BOOKED
        if ask.request_id:
            allocation.request_ids.append(ask.request_id)
        return self._put(allocation, "allocation.adopted" if allocation.adopted else "allocation.granted")

    def plan(self, ask: Ask, examples: int = 1) -> pb.Allocation:
        """Books nothing. Raises the refusal, if the job fits nowhere."""
        now_ns = self.clock.now_ns()
        pool = self.sharing.pool(ask.job.pool)
        demand = in_pool(pool, ask.job, ask.demand, other_pools_exist=len(self.planner.fleet.pools.codes) > 1)
        decision = self.planner.plan(self._on_fresh_views(demand, now_ns), ask.allowed_nodes, examples)
        if isinstance(decision, Refusal):
            raise refusal_error(ask.job.id, decision)
        allocation = pb.Allocation(job=ask.job, basis=self.views.basis(), adopted=ask.demand.shard.adopting)
        allocation.create_time.FromNanoseconds(now_ns)
        fill_allocation(allocation, decision, demand, pool, self.planner.fleet, keep_all=examples > 1)
        return allocation

    def end(self, allocation: pb.Allocation, reason: "pb.EndReason.ValueType", message: str = "") -> pb.Allocation:
        after = lifecycle.ended(allocation, reason, message, self.clock.now_ns())
        return self._put_ended(after) if after else allocation

    def evict(
        self, allocation: pb.Allocation, reason: "pb.EndReason.ValueType", message: str, grace_ns: int | None = None
    ) -> pb.Allocation:
        if grace_ns is None:
            grace_ns = self.grace_ns(allocation)
        after = lifecycle.evicting(allocation, reason, message, self.clock.now_ns() + grace_ns)
        if after is None:
            return allocation
        self._put(after, "allocation.evicting")
        return after if grace_ns else self.end(after, reason)

    def grace_ns(self, allocation: pb.Allocation) -> int:
        job = allocation.job
        return job.grace.ToNanoseconds() if job.HasField("grace") else self.default_grace_ns

    def force_release(self, allocation: pb.Allocation, message: str) -> pb.Allocation:
        if allocation.state == pb.ALLOCATION_STATE_RELEASED:
            return allocation
        return self._put_ended(lifecycle.forced(allocation, message, self.clock.now_ns()))

    def claim(self, allocation: pb.Allocation, index: int) -> pb.Allocation:
        if allocation.state != pb.ALLOCATION_STATE_ACTIVE:
            raise FailedPreconditionError(
                f"allocation {allocation.id} is {lifecycle.state_name(allocation)}, not active", reason="NOT_ACTIVE"
            )
        if allocation.adopted:
            raise FailedPreconditionError(f"allocation {allocation.id} is adopted, so its node never touches it")
        if allocation.job.external:
            self._require_attested(allocation.shards[index])
        after = lifecycle.claimed(allocation, index)
        return self._put(after, "allocation.claimed") if after else allocation

    def record_reset(self, allocation: pb.Allocation, index: int, error: str) -> None:
        if after := lifecycle.after_reset(allocation, index, error, self.clock.now_ns()):
            self._put(after, "allocation.reset_failed" if error else "allocation.reset")

    def lower_caps(self, allocation: pb.Allocation, caps_watts: Mapping[str, int]) -> None:
        self._put(lifecycle.with_lower_caps(allocation, caps_watts), "allocation.capping")

    def record_capping(self, allocation: pb.Allocation, index: int) -> None:
        if after := lifecycle.after_capping(allocation, index):
            self._put(after, "allocation.capped")

    def raise_alarm(self, alarm: PowerAlarm) -> None:
        self.journal.put(self.alarms, alarm, "domain.over_budget")

    def end_alarm(self, domain: str) -> None:
        self.journal.put(self.alarms, self.alarms.latest[domain], "domain.within_budget", removed=True)

    def set_alerts(self, allocation: pb.Allocation, alerts: list[str]) -> None:
        if alerts != list(allocation.alerts):
            after = copy_of(allocation)
            after.alerts[:] = alerts
            self._put(after, "allocation.alerted" if alerts else "allocation.recovered")

    def take_offline(self, mark: OfflineMark) -> OfflineMark:
        """A drain that has begun goes on, and keeps its reason unless a new one is given."""
        stored, holders = self.marks.latest.get(mark_key(mark)), self.bookings.under_mark(mark)
        if stored is None and holders and not mark.drain:
            target = f"node {mark.node}" if mark.node else f"device {mark.device_uuid}"
            jobs = ", ".join(f"{each.job.tenant}/{each.job.id}" for each in holders[:_HOLDERS_SHOWN])
            more = f" and {len(holders) - _HOLDERS_SHOWN} more" if len(holders) > _HOLDERS_SHOWN else ""
            raise FailedPreconditionError(f"{target} is held by {jobs}{more}; drain it to evict them", reason="HELD")
        if stored is not None:
            asked, mark = mark, copy_of(stored)
            mark.reason, mark.drain = asked.reason or stored.reason, asked.drain or stored.drain
            if asked.HasField("grace"):
                mark.grace.CopyFrom(asked.grace)
        if mark != stored:
            self.journal.put(self.marks, mark, "mark.set")
        return mark

    def bring_online(self, target: OfflineMark) -> OfflineMark | None:
        if mark := self.marks.latest.get(mark_key(target)):
            self.journal.put(self.marks, mark, "mark.removed", removed=True)
        return mark

    def change_pools(self, differences: Sequence[PoolDifference], *, validate_only: bool) -> None:
        removed = {each.before.name for each in differences if not each.HasField("after")} - {DEFAULT_POOL}
        for allocation in self.allocations.latest.values() if removed else ():
            if (job := allocation.job).pool in removed:
                raise FailedPreconditionError(
                    f"pool {job.pool} cannot be removed while it has {job.tenant}/{job.id}", reason="HELD"
                )
        for difference in () if validate_only else differences:
            if difference.HasField("after"):
                self.journal.put(self.sharing.pools, difference.after, "pool.set")
            else:
                self.journal.put(self.sharing.pools, difference.before, "pool.removed", removed=True)

    def partition(self, device: DeviceFacts, profile_name: str, request_id: str) -> MigLayout:
        fleet, stored = self.planner.fleet, self.sharing.layouts.latest.get(device.uuid)
        if stored is not None and request_id and stored.request_id == request_id:
            return stored
        profile = profile_on(device, profile_name)
        if stored is not None:
            raise AlreadyExistsError(
                f"{device.uuid} is already partitioned into {stored.profile}; reset it first",
                reason="ALREADY_PARTITIONED",
            )
        require_free_to_partition(device, held=device.uuid in fleet.usage.shares)
        node = fleet.nodes[fleet.slot_of[device.uuid][0]].name
        layout = MigLayout(
            device_uuid=device.uuid,
            node=node,
            profile=profile.name,
            starts=packed_starts(profile),
            request_id=request_id,
        )
        self.journal.put(self.sharing.layouts, layout, "layout.set")
        return layout

    def reset_partition(self, uuid: str) -> MigLayout | None:
        if layout := self.sharing.layouts.latest.get(uuid):
            if uuid in self.planner.fleet.usage.shares:
                raise FailedPreconditionError(f"{uuid} is held by a job; drain it first", reason="HELD")
            self.journal.put(self.sharing.layouts, layout, "layout.removed", removed=True)
        return layout

    def _asked_again(self, existing: pb.Allocation, ask: Ask) -> pb.Allocation:
        name = f"job {quoted(ask.job.id)} of tenant {ask.job.tenant}"
        if existing.job != ask.job or existing.adopted != ask.demand.shard.adopting:
            fields = [
                each.name
                for each in Job.DESCRIPTOR.fields
                if getattr(existing.job, each.name) != getattr(ask.job, each.name)
            ]
            raise AlreadyExistsError(
                f"{name} is live as {existing.id}, and differs in {', '.join(fields) or 'how it was asked for'}; "
                "release it, or use another id",
                metadata={"allocation_id": existing.id},
            )
        if ask.validate_only or not ask.request_id or ask.request_id in existing.request_ids:
            return existing
        after = copy_of(existing)
        after.request_ids[:] = [*existing.request_ids, ask.request_id][-MAX_REQUEST_IDS:]
        return self._put(after, "allocation.asked_again")

    def _on_fresh_views(self, demand: JobDemand, now_ns: int) -> JobDemand:
        require_fresh(self.views.inventory)
        self.views.building.advance(now_ns)
        if demand.shard.external:
            require_fresh(self.views.attestation)
            self.views.trust.expire(now_ns)
        if self.views.facility.is_stale():
            return replace(demand, shard=replace(demand.shard, budgets_unknown=True))
        return demand

    def _require_attested(self, shard: pb.Shard) -> None:
        require_fresh(self.views.inventory)
        require_fresh(self.views.attestation)
        self.views.trust.expire(self.clock.now_ns())
        for device in shard.devices:
            if device.uuid not in self.planner.fleet.attested:
                raise FailedPreconditionError(
                    f"{device.uuid} has no fresh passing verdict, which an external job needs", reason="NOT_ATTESTED"
                )

    def _put_ended(self, allocation: pb.Allocation) -> pb.Allocation:
        self.ended_requests.remember(allocation)
        return self._put(allocation, f"allocation.{lifecycle.state_name(allocation)}")

    def _put(self, allocation: pb.Allocation, action: str) -> pb.Allocation:
        allocation.revision = self.journal.next_revision
        self.journal.put(self.allocations, allocation, action)
        return allocation
