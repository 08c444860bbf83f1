"""The one place where budgets, holds and outages change, with each kind looked up by domain."""

from collections.abc import Mapping, Sequence

from rackwise.errors import FailedPreconditionError
from rackwise.limits import MAX_BUDGETS, MAX_HOLDS_PER_DOMAIN
from rackwise.runtime.facility_facts import fact_key, has_begun, has_ended
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.v1.facility_pb2 import BudgetDifference, FacilityFact, MeterUpdate
from rackwise.v1.power_pb2 import Budget, FeedOutage, Hold


class Facts:
    def __init__(self, journal: Journal, collection: Collection[FacilityFact]) -> None:
        self.journal = journal
        self.collection = collection
        self.budgets: dict[str, Budget] = {}
        self.outages: dict[str, FeedOutage] = {}
        self._holds: dict[str, dict[str, Hold]] = {}
        collection.observe(self._index)

    def domains(self) -> set[str]:
        return {*self.budgets, *self.outages, *self._holds}

    def holds_on(self, domain: str) -> list[Hold]:
        return sorted(self._holds.get(domain, {}).values(), key=lambda hold: hold.start_time.ToNanoseconds())

    def change_budgets(self, differences: Sequence[BudgetDifference]) -> None:
        for difference in differences:
            if difference.HasField("after"):
                self._set(FacilityFact(budget=difference.after), "budget.set")
            else:
                self._remove(FacilityFact(budget=difference.before), "budget.removed")

    def hold(self, hold: Hold) -> None:
        fact, holds = FacilityFact(hold=hold), self._holds.get(hold.domain, {})
        if fact_key(fact) not in holds and len(holds) >= MAX_HOLDS_PER_DOMAIN:
            raise FailedPreconditionError(f"{hold.domain} has {MAX_HOLDS_PER_DOMAIN} holds, which is the limit")
        self._check_room(hold.domain, self._holds, "holds")
        self._set(fact, "hold.set")

    def unhold(self, domain: str, now_ns: int, *, include_future: bool) -> list[Hold]:
        lifted = [hold for hold in self.holds_on(domain) if include_future or has_begun(hold, now_ns)]
        for hold in lifted:
            self._remove(FacilityFact(hold=hold), "hold.lifted")
        return lifted

    def remove_ended_holds(self, now_ns: int) -> None:
        """Only tidying: the scheduler ends a hold on time by itself."""
        for hold in [hold for holds in self._holds.values() for hold in holds.values() if has_ended(hold, now_ns)]:
            self._remove(FacilityFact(hold=hold), "hold.ended")

    def mark_feed(self, outage: FeedOutage, *, down: bool) -> None:
        if down:
            self._check_room(outage.domain, self.outages, "outages")
            self._set(FacilityFact(outage=outage), "feed.down")
        elif outage.domain in self.outages:
            self._remove(FacilityFact(outage=self.outages[outage.domain]), "feed.up")

    def note_meters(self, count: int, action: str) -> None:
        self.journal.put(self.collection, FacilityFact(meter_update=MeterUpdate(meters=count)), action)

    def _check_room(self, domain: str, by_domain: Mapping[str, object], what: str) -> None:
        if domain not in by_domain and len(by_domain) >= MAX_BUDGETS:
            raise FailedPreconditionError(f"{MAX_BUDGETS} domains have {what}, which is the limit")

    def _set(self, fact: FacilityFact, action: str) -> None:
        if fact != self.collection.latest.get(fact_key(fact)):
            self.journal.put(self.collection, fact, action)

    def _remove(self, fact: FacilityFact, action: str) -> None:
        self.journal.put(self.collection, fact, action, removed=True)

    def _index(self, before: FacilityFact | None, after: FacilityFact | None) -> None:
        if before is not None:
            self.budgets.pop(before.budget.domain, None)
            self.outages.pop(before.outage.domain, None)
            if before.HasField("hold"):
                del self._holds[before.hold.domain][fact_key(before)]
                if not self._holds[before.hold.domain]:
                    del self._holds[before.hold.domain]
        if after is None:
            return
        if after.HasField("budget"):
            self.budgets[after.budget.domain] = after.budget
        elif after.HasField("outage"):
            self.outages[after.outage.domain] = after.outage
        elif after.HasField("hold"):
            self._holds.setdefault(after.hold.domain, {})[fact_key(after)] = after.hold
