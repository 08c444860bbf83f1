"""Every change to the prices, the currency and the closed months."""

from dataclasses import dataclass

from rackwise.runtime.messages import copy_of
from rackwise.v1 import price_pb2 as pb
from rackwise_scheduler.spec.price_changes import Frozen, PricePlan, plan_prices
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import Store


@dataclass(frozen=True, slots=True)
class PriceWriter:
    """Sets and removes prices, and closes months."""

    _store: Store
    _state: State

    def plan(self, request: pb.ApplyPricesRequest, frozen: Frozen) -> PricePlan:
        """Checks everything, and changes nothing."""
        currency, now_ms = self._state.billing.latest_terms.currency, self._state.clock.now_ns() // 10**6
        return plan_prices(request, self._store.prices.latest, currency, now_ms, frozen)

    def carry_out(self, plan: PricePlan) -> None:
        store, terms = self._store, self._state.billing.latest_terms
        if plan.currency != terms.currency:
            (after := copy_of(terms)).currency = plan.currency
            store.journal.put(store.billing, after, "currency.set")
        for difference in plan.differences:
            if difference.HasField("after"):
                store.journal.put(store.prices, difference.after, "price.set")
            else:
                store.journal.put(store.prices, difference.before, "price.removed", removed=True)

    def close_until(self, time_ms: int) -> None:
        terms = pb.BillingTerms(currency=self._state.billing.latest_terms.currency)
        terms.closed_until_time.FromMilliseconds(time_ms)
        self._store.journal.put(self._store.billing, terms, "month.closed")
