"""The prices, the currency, and how far the months are closed."""

from rackwise.v1.price_pb2 import BillingTerms
from rackwise_scheduler.spec.price_list import PriceList
from rackwise_scheduler.state.records import Records
from rackwise_scheduler.store.tables import BILLING_KEY, Store


class Billing:
    """What metered use is priced by. Reports read only what is durable, so a failed commit changes none."""

    def __init__(self, store: Store) -> None:
        self.prices = Records(store.journal, store.prices)
        self.closed_until_ms = 0
        """Nothing more is metered before this. It runs ahead of the disk, as every decision does."""
        self._terms, self._list = store.billing, PriceList()
        self._is_current = False
        self.prices.observe_commits(lambda *_: setattr(self, "_is_current", False))
        store.billing.observe(self._apply_terms)

    @property
    def latest_terms(self) -> BillingTerms:
        return self._terms.latest.get(BILLING_KEY) or BillingTerms()

    @property
    def terms(self) -> BillingTerms:
        return self._terms.committed.get(BILLING_KEY) or BillingTerms()

    @property
    def price_list(self) -> PriceList:
        if not self._is_current:
            self._list, self._is_current = PriceList(self.prices.committed.values()), True
        return self._list

    def metered_ns(self, time_ns: int) -> int:
        """The time to meter something by, which is outside the closed months even if the clock was set back."""
        return max(time_ns, self.closed_until_ms * 10**6)

    def _apply_terms(self, _before: BillingTerms | None, after: BillingTerms | None) -> None:
        self.closed_until_ms = after.closed_until_time.seconds * 1000 if after else 0
