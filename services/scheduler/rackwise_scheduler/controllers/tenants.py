"""Finishes what changing the tenants leaves to do: after a removal, an upgrade or the loss of the store."""

import asyncio

from rackwise.errors import UnavailableError
from rackwise.runtime.peers.channels import RETRY_SECONDS
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.slices import Steps
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_PENDING, END_REASON_EVICTED
from rackwise_scheduler.controllers.tenant_tokens import TenantTokens
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import HOLD_TOKENS_STEP
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.tenants import TenantWriter


class Tenants:
    """Ends removed tenants' waiting jobs, and settles the tenants' tokens after an upgrade or the loss of the store."""

    def __init__(self, state: State, writer: TenantWriter, allocations: AllocationWriter) -> None:
        self._state, self._writer, self._allocations = state, writer, allocations

    def steps(self) -> Steps[None]:
        """A job that was already being evicted when its tenant was removed may since have been queued again."""
        state, removed = self._state, self._state.tenancy.removed.latest
        if not (removed and state.commits.can_commit()):
            return
        if gone := {name for name, count in state.pending.of_tenant.items() if count and name in removed}:
            for key in list(state.allocations.latest):
                allocation = state.allocations.latest.stored.get(key)
                is_waiting = allocation is not None and allocation.state == ALLOCATION_STATE_PENDING
                if allocation and is_waiting and allocation.job.tenant in gone and allocation.job.tenant in removed:
                    self._allocations.evict(allocation, END_REASON_EVICTED, "its tenant was removed")
                yield

    async def settle_tokens(self, tokens: TenantTokens) -> None:
        """Holds the tokens that have outlived their limits, or keeps each tenant that an upgrade knows only by a token.

        Neither a migration nor `rackwise state create` can reach attestation's store.
        """
        outage = OutageLog("reach the tenants' tokens")
        while step := min(self._state.tenancy.upgrade_steps, default=None):
            try:
                if step == HOLD_TOKENS_STEP:
                    await tokens.hold_all()
                else:
                    await self._writer.keep_implicit(await tokens.counts())
                await self._writer.finish_step(step)
            except UnavailableError as error:
                outage.failed(error)
                await asyncio.sleep(RETRY_SECONDS)
