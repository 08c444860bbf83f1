"""Finds the allocation that a request names, by its id or by its job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from rackwise.errors import NotFoundError, invalid_field
from rackwise.facts.names import check_id, check_name, quoted
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, Allocation
from rackwise_scheduler.api.jobs import DEFAULT_TENANT
from rackwise_scheduler.lifecycle import is_holding
from rackwise_scheduler.store.archive import Archive
from rackwise_scheduler.writer import Writer


class Target(Protocol):
    tenant: str
    job_id: str
    allocation_id: str


@dataclass(frozen=True, slots=True)
class Lookup:
    writer: Writer
    archive: Archive

    async def change(self, target: Target, step: Callable[[Allocation], Allocation]) -> Allocation:
        """Runs a step on the allocation as it is now, and returns the result once it is durable."""
        allocation = await self.change_if_found(target, step)
        if allocation is None:
            tenant = target.tenant or DEFAULT_TENANT
            what = f"job {quoted(target.job_id)} of tenant {tenant}"
            raise NotFoundError(f"there is no {f'allocation {target.allocation_id}' if target.allocation_id else what}")
        return allocation

    async def change_if_found(self, target: Target, step: Callable[[Allocation], Allocation]) -> Allocation | None:
        _check(target)
        tenant, latest = target.tenant or DEFAULT_TENANT, self.writer.allocations.latest
        if target.allocation_id:
            found = latest.get(target.allocation_id)
        else:
            found = self.writer.bookings.of_job(tenant, target.job_id)
        if found is None:
            await self.writer.journal.settled()
            found = await (
                self.archive.by_id(target.allocation_id)
                if target.allocation_id
                else self.archive.newest_of_job(tenant, target.job_id)
            )
            if found is None:
                return None
            if is_holding(found):
                return None  # Granted while we read, so this call came before it.
            if found.state != ALLOCATION_STATE_RELEASED and found.id not in latest:
                return await self.change_if_found(target, step)  # Its reset came in while we read.
        allocation = latest.get(found.id, found)
        if target.tenant not in ("", allocation.job.tenant) or target.job_id not in ("", allocation.job.id):
            return None
        return await self.writer.journal.durably(lambda: step(allocation))


def _check(target: Target) -> None:
    if not target.job_id and not target.allocation_id:
        raise invalid_field("job_id", "or allocation_id is required")
    if target.job_id:
        check_id("job_id", target.job_id)
    if target.allocation_id:
        check_name("allocation_id", target.allocation_id)
    if target.tenant:
        check_name("tenant", target.tenant)
