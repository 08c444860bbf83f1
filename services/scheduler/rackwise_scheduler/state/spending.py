"""Knows what the tenants with a spending limit have spent this month, and refuses those that have reached it."""

from collections.abc import Mapping

from rackwise.errors import RefusedError, UnavailableError
from rackwise.facts.money import format_money, parse_money
from rackwise.runtime.timing.clock import Clock
from rackwise.v1.tenant_pb2 import Tenant
from rackwise_scheduler.spec.moments import time_text
from rackwise_scheduler.spec.months import Month, month_at
from rackwise_scheduler.state.billing import Billing
from rackwise_scheduler.state.tenancy import Tenancy


class Spending:
    """The figures that metering last counted. A grant reads only these, and never the store."""

    def __init__(self, tenancy: Tenancy, billing: Billing, clock: Clock) -> None:
        self.limits: dict[str, int] = {}
        """By tenant, in millionths."""
        self._tenancy, self._billing, self._clock = tenancy, billing, clock
        self._spent: Mapping[str, int] = {}
        self._counted_in = self._month = month_at(clock.now_ns() // 10**6)
        self._stopped: set[str] = set()
        self._judged_by: tuple[Month, bool, bool] | None = None
        tenancy.tenants.observe(self._apply_tenant)
        self.tick()

    def spent(self, tenant: str) -> int | None:
        """In millionths, for a tenant with a limit. None while that cannot be told."""
        if not self._billing.prices.committed:
            return 0
        now_ms = self._clock.now_ns() // 10**6
        if tenant not in self._spent or now_ms < self._billing.closed_until_ms:
            return None
        return self._spent[tenant] if now_ms < self._counted_in.end_ms else 0

    def require_money(self, tenant: str) -> None:
        if (limit := self.limits.get(tenant)) is None:
            return
        self.tick()
        if (spent := self.spent(tenant)) is None and limit:
            is_behind = self._clock.now_ns() // 10**6 < self._billing.closed_until_ms
            why = "the scheduler's clock shows a month that is closed" if is_behind else "that is still being added up"
            message = f"tenant {tenant} has a spending limit, and what it has spent is not known, since {why}"
            raise UnavailableError(message, reason="SPENDING_UNKNOWN")
        if (spent := spent or 0) >= limit:
            currency, turn = self._billing.terms.currency, time_text(self._month.end_ms * 10**6)
            have, most = (f"{format_money(each)} {currency}".strip() for each in (spent, limit))
            raise RefusedError(
                f"tenant {tenant} has spent {have} in {self._month.name}, and its monthly spending limit is {most}; "
                f"it gets new work once the limit is raised{f', or from {turn}' * bool(limit)}",
                reason="SPENDING_LIMIT",
                metadata={"subject": tenant, "limit": format_money(limit), "spent": format_money(spent)},
            )

    def take(self, month: Month, spent: Mapping[str, int]) -> None:
        """Replaces every figure. One that is missing is not known."""
        self._counted_in, self._spent, self._judged_by = month, spent, None
        self.tick()

    def tick(self) -> None:
        """Judges every tenant again if the month has turned, or if what can be told has changed."""
        now_ms = self._clock.now_ns() // 10**6
        if not self._month.start_ms <= now_ms < self._month.end_ms:
            self._month = month_at(now_ms)
        basis = self._month, bool(self._billing.prices.committed), now_ms < self._billing.closed_until_ms
        if basis != self._judged_by:
            self._judged_by, self._stopped = basis, set(filter(self._is_stopped, self.limits))
            self._tenancy.set_out_of_money(self._stopped)

    def _is_stopped(self, tenant: str) -> bool:
        return tenant in self.limits and ((spent := self.spent(tenant)) is None or spent >= self.limits[tenant])

    def _apply_tenant(self, before: Tenant | None, after: Tenant | None) -> None:
        name = (after or before or Tenant()).name
        if after is not None and after.monthly_spending_limit:
            self.limits[name] = parse_money(after.monthly_spending_limit)
        else:
            self.limits.pop(name, None)
        if self._judged_by and self._is_stopped(name) != (name in self._stopped):
            self._stopped ^= {name}
            self._tenancy.set_out_of_money(self._stopped)
