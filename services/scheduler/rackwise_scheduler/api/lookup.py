"""Finds the allocation that a request names, by its id or by its job. One that is not the caller's is not found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from rackwise.errors import NotFoundError, invalid_field
from rackwise.facts.names import check_id, check_name, quoted
from rackwise.runtime.access.callers import current_caller, may_see, own_tenant, own_user, owns
from rackwise.runtime.telemetry.tracing import tag_span
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, END_REASON_RELEASED, Allocation
from rackwise.v1.scheduler_pb2 import GetAllocationRequest
from rackwise_scheduler.spec.jobs import DEFAULT_TENANT
from rackwise_scheduler.state.lifecycle import has_its_id, shard_index
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.archive import Archive
from rackwise_scheduler.writer.actor import as_scheduler
from rackwise_scheduler.writer.allocations import AllocationWriter


class Target(Protocol):
    tenant: str
    job_id: str
    allocation_id: str


@dataclass(frozen=True, slots=True)
class Lookup:
    """Finds an allocation, live or ended, on a caller's behalf."""

    state: State
    archive: Archive
    writer: AllocationWriter

    async def change(self, target: Target, step: Callable[[Allocation], Allocation]) -> Allocation:
        """Runs a step on the allocation as it is now, and returns the result once it is durable."""
        allocation = await self.change_if_found(target, step)
        if allocation is None:
            tenant = own_tenant(target.tenant) or DEFAULT_TENANT
            what = f"job {quoted(target.job_id)} of tenant {tenant}"
            raise NotFoundError(f"there is no {f'allocation {target.allocation_id}' if target.allocation_id else what}")
        return allocation

    async def change_if_found(self, target: Target, step: Callable[[Allocation], Allocation]) -> Allocation | None:
        _check(target)
        tenant, latest = own_tenant(target.tenant) or DEFAULT_TENANT, self.state.allocations.latest
        if target.allocation_id:
            found = latest.get(target.allocation_id)
        else:
            found = self.state.bookings.of_job(tenant, target.job_id)
        if found is None:
            await self.state.commits.settled()
            found = await (
                self.archive.by_id(target.allocation_id)
                if target.allocation_id
                else self.archive.newest_of_job(tenant, target.job_id)
            )
            if found is None:
                return None
            if has_its_id(found):
                return None  # Granted while we read, so this call came before it.
            if found.state != ALLOCATION_STATE_RELEASED and found.id not in latest:
                return await self.change_if_found(target, step)  # Its reset came in while we read.
        allocation = latest.get(found.id, found)
        if not (_is_named(allocation, target) and _is_the_callers(allocation)):
            return None
        tag_span_with(allocation)
        return await self.state.commits.durably(lambda: step(allocation))

    async def find(self, allocation_id: str) -> Allocation:
        """Whoever it belongs to, and as stored: how far its shards have come is left out of date."""
        if stored := self.state.allocations.latest.stored.get(allocation_id):
            return await self.state.commits.durably(lambda: stored)
        with as_scheduler():
            return await self.change(GetAllocationRequest(allocation_id=allocation_id), lambda found: found)

    async def own_namesake(self, newest: Allocation) -> str:
        """The id of the caller's own newest allocation of that job's name, where another user has taken it since."""
        if owns(newest.job.user, asked_by_tenant=newest.asked_by_tenant):
            return ""
        await self.state.commits.settled()
        found = await self.archive.newest_of_job(newest.job.tenant, newest.job.id, own_user())
        return found.id if found and owns(found.job.user, asked_by_tenant=found.asked_by_tenant) else ""

    def has_shard(self, allocation: Allocation, node: str) -> bool:
        return (
            bool(self.state.allocations.latest.shard(allocation.id, node)) or shard_index(allocation, node) is not None
        )

    async def on_node(self, target: Target, node: str) -> Allocation | None:
        """With its shard on that node alone. None unless it is live, is the caller's, and has such a shard."""
        _check(target)
        placed, caller = self.state.allocations.latest.shard(target.allocation_id, node), current_caller.get()
        if placed is None or not _is_named(stored := placed.allocation, target):
            return None
        if not (node in caller.nodes if caller and caller.nodes is not None else may_see(stored.job.tenant)):
            return None
        fields = {field.name: value for field, value in stored.ListFields() if field.name != "allowed_nodes"}
        fields.update(shards=[placed.shard], revision=placed.generation)
        return await self.state.commits.durably(lambda: Allocation(**fields))

    async def release(self, allocation_id: str, message: str) -> None:
        """For good, whoever it belongs to."""
        with as_scheduler():
            await self.change_if_found(
                GetAllocationRequest(allocation_id=allocation_id),
                lambda found: self.writer.end(found, END_REASON_RELEASED, message, final=True),
            )


def tag_span_with(allocation: Allocation) -> None:
    job = allocation.job
    tag_span(
        allocation_id=allocation.id, submission_id=allocation.attempt.submission_id, job_id=job.id, tenant=job.tenant
    )


def _is_named(allocation: Allocation, target: Target) -> bool:
    return target.tenant in ("", allocation.job.tenant) and target.job_id in ("", allocation.job.id)


def _is_the_callers(allocation: Allocation) -> bool:
    caller = current_caller.get()
    if caller is not None and caller.nodes is not None:
        return any(shard.node in caller.nodes for shard in allocation.shards)
    return may_see(allocation.job.tenant)


def _check(target: Target) -> None:
    if not target.job_id and not target.allocation_id:
        raise invalid_field("job_id", "or allocation_id is required")
    if target.job_id:
        check_id("job_id", target.job_id)
    if target.allocation_id:
        check_name("allocation_id", target.allocation_id)
    if target.tenant:
        check_name("tenant", target.tenant)
