"""The servicer of PriceService."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest

from rackwise.errors import InvalidArgumentError
from rackwise.facts.money import NO_PRICE
from rackwise.facts.names import check_name
from rackwise.runtime.access.callers import own_tenant
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import price_pb2 as pb
from rackwise_scheduler.api.priced_pools import models_by_pool, pools_of
from rackwise_scheduler.api.tenants import TenantServicer, newly_limited
from rackwise_scheduler.metering.closing import Closing
from rackwise_scheduler.metering.spending import SpendingCounter
from rackwise_scheduler.spec.price_list import key_of, start_ms_of
from rackwise_scheduler.spec.price_warnings import Models, price_warnings
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.prices import PriceWriter


@contextmanager
def _within_tenants() -> Iterator[None]:
    """A wrong field is named by its path from this request."""
    try:
        yield
    except InvalidArgumentError as error:
        error.metadata["field"] = f"tenants.{error.metadata['field']}"
        raise


@dataclass(frozen=True, slots=True)
class PriceServicer:
    state: State
    writer: PriceWriter
    closing: Closing
    counter: SpendingCounter
    tenants: TenantServicer

    async def ApplyPrices(self, request: pb.ApplyPricesRequest) -> pb.ApplyPricesResponse:
        def apply() -> pb.ApplyPricesResponse:
            previous, plan = self.state.billing.latest_terms.currency, self.writer.plan(request, frozen)
            response = pb.ApplyPricesResponse(
                differences=plan.differences, currency=plan.currency, previous_currency=previous
            )
            if apply_tenants:
                with _within_tenants():
                    response.tenants.CopyFrom(apply_tenants())
            if not request.validate_only:
                self.writer.carry_out(plan)
            if previous not in ("", plan.currency):
                response.warnings.append(f"every price and spending limit keeps its number, and is in {plan.currency}")
            if plan.differences or newly_limited(response.tenants):
                new_pools: Models = {each.after.name: () for each in response.tenants.pools.differences}
                models, now_ms = {**new_pools, **models_by_pool(self.state)}, self.state.clock.now_ns() // 10**6
                changed = (each.after for each in plan.differences if each.after.amount not in ("", NO_PRICE))
                response.warnings.extend(price_warnings(changed, plan.prices, models, now_ms))
            return response

        apply_tenants = None
        if request.HasField("tenants"):
            # Before any token is revoked for a tenant's removal.
            self.writer.plan(request, await self.closing.frozen())
            (of_tenants := copy_of(request.tenants)).validate_only = request.validate_only
            with _within_tenants():
                apply_tenants = await self.tenants.prepare(of_tenants)
        frozen = await self.closing.frozen()
        response = await self.state.commits.durably(apply)
        if not request.validate_only and (response.differences or newly_limited(response.tenants)):
            await self.counter.count_briefly()
        return response

    async def ListPrices(self, request: pb.ListPricesRequest) -> pb.ListPricesResponse:
        def statuses() -> Iterator[tuple[str, pb.PriceStatus]]:
            for scope, prices in billing.price_list.by_scope.items():
                if pools is not None and scope.pool and scope.pool not in pools:
                    continue
                for price, following in zip_longest(prices, prices[1:]):
                    last = price if price.amount == NO_PRICE else following
                    is_past = last is not None and start_ms_of(last) <= now_ms
                    if (request.include_past or not is_past) and (key := key_of(price)) > pager.after:
                        yield key, pb.PriceStatus(price=price, end_time=following and following.start_time)

        pager, tenant, billing = Pager(request), own_tenant(request.tenant), self.state.billing
        if tenant:
            check_name("tenant", tenant)
        pools, now_ms = pools_of(self.state, tenant) if tenant else None, self.state.clock.now_ns() // 10**6
        prices, token = pager.take(statuses())
        return pb.ListPricesResponse(prices=prices, next_page_token=token, currency=billing.terms.currency)
