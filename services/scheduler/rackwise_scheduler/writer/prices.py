"""Every change to the prices, the currency and the closed months."""

from dataclasses import dataclass

from rackwise.runtime.messages import copy_of
from rackwise.runtime.store.database import Restore
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1 import price_pb2 as pb
from rackwise.v1.usage_pb2 import UsageGap
from rackwise_scheduler.spec.price_changes import Frozen, PricePlan, plan_prices
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import Store

MAX_GAPS = 100


@dataclass(frozen=True, slots=True)
class PriceWriter:
    """Sets and removes prices, closes months, and records the use that a restore has lost."""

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
        terms = copy_of(self._state.billing.latest_terms)
        terms.closed_until_time.FromMilliseconds(time_ms)
        self._store.journal.put(self._store.billing, terms, "month.closed")

    def record_gap(self, restore: Restore) -> None:
        """Does nothing for one that is recorded, since each start repeats it until the restore is settled."""
        terms = copy_of(self._state.billing.latest_terms)
        gap = UsageGap(backup_time=timestamp(restore.backup_time_ns), restore_time=timestamp(restore.restore_time_ns))
        if gap not in terms.gaps:
            terms.gaps.append(gap)
            if len(terms.gaps) > MAX_GAPS:
                terms.gaps[1].backup_time.CopyFrom(terms.gaps[0].backup_time)
                del terms.gaps[0]
            self._store.journal.put(self._store.billing, terms, "usage.forgotten")
