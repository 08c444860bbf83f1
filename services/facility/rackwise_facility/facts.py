"""The one place where budgets, curtailments, holds and outages change, with each kind looked up by domain."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse

from rackwise.errors import FailedPreconditionError
from rackwise.facts.domain_twins import Twins
from rackwise.facts.domains import is_pdu
from rackwise.limits import CURTAILMENT_KEPT_DAYS, MAX_BUDGETS, MAX_HOLDS_PER_DOMAIN
from rackwise.runtime.messages import copy_of
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.watch.facility_facts import fact_key, has_ended
from rackwise.v1.facility_pb2 import BudgetDifference, DomainRestrictions, FacilityFact, MeterUpdate
from rackwise.v1.power_pb2 import Budget, Curtailment, FeedOutage, Hold, Supply
from rackwise_facility import curtailments
from rackwise_facility.budgets import limit_watts
from rackwise_facility.holds import with_id
from rackwise_facility.supplies import fact_of, is_news


class Facts:
    def __init__(self, journal: Journal, collection: Collection[FacilityFact]) -> None:
        self.journal = journal
        self.collection = collection
        self.budgets: dict[str, Budget] = {}
        self.outages: dict[str, FeedOutage] = {}
        self.curtailments: dict[str, Curtailment] = {}
        """By id, with those that have ended."""
        self._holds: dict[str, dict[str, Hold]] = {}
        self._twins = Twins()
        collection.observe(self._index)

    def domains(self) -> set[str]:
        return {*self.budgets, *self.outages, *self._holds}

    def holds_on(self, domain: str) -> list[Hold]:
        holds = map(with_id, self._holds.get(domain, {}).values())
        return sorted(holds, key=lambda hold: (hold.start_time.ToNanoseconds(), hold.id))

    def restrictions(self, domains: Iterable[str], *, and_twins_of: Iterable[str]) -> list[DomainRestrictions]:
        twins = (twin for domain in and_twins_of for twin in self._twins.of(domain))
        return [
            DomainRestrictions(
                domain=domain, budgeted=domain in self.budgets, held=domain in self._holds, down=domain in self.outages
            )
            for domain in sorted({*domains, *twins})
            if self._is_restricted(domain)
        ]

    def change_budgets(self, differences: Sequence[BudgetDifference]) -> None:
        for difference in differences:
            if difference.HasField("after"):
                self._set(FacilityFact(budget=difference.after), "budget.set")
            else:
                self._remove(FacilityFact(budget=difference.before), "budget.removed")

    def changed_supplies(self, supplies: Sequence[Supply]) -> list[Supply]:
        """Raises if there is no room for them."""
        latest = self.collection.latest
        changed = [each for each in supplies if is_news(each, latest.get(fact_key(fact_of(each, ""))))]
        off = [each.domain for each in changed if each.off]
        self._check_room(filter(is_pdu, off), self.outages, "outages")
        self._check_room(filterfalse(is_pdu, off), self._holds, "holds")
        return changed

    def change_supplies(self, changed: Sequence[Supply], actor: str) -> None:
        for supply in changed:
            fact = fact_of(supply, actor)
            if supply.off:
                self._set(fact, "feed.down" if is_pdu(supply.domain) else "hold.set")
            else:
                self._remove(
                    self.collection.latest[fact_key(fact)], "feed.up" if is_pdu(supply.domain) else "hold.lifted"
                )

    def hold(self, hold: Hold) -> Hold:
        holds = self.holds_on(hold.domain)
        if stored := next((each for each in holds if each.id == hold.id), None):
            return stored
        if len(holds) >= MAX_HOLDS_PER_DOMAIN:
            raise FailedPreconditionError(
                f"{hold.domain} has {MAX_HOLDS_PER_DOMAIN} holds, which is the limit; lift one first"
            )
        self._check_room([hold.domain], self._holds, "holds")
        self._set(FacilityFact(hold=hold), "hold.set")
        return hold

    def unhold(self, domain: str, lifted: Sequence[Hold]) -> None:
        for stored in list(self._holds.get(domain, {}).values()):
            if with_id(stored) in lifted:
                self._remove(FacilityFact(hold=stored), "hold.lifted")

    def remove_ended_holds(self, now_ns: int) -> None:
        """Only tidying: the scheduler ends a hold on time by itself."""
        for hold in [hold for holds in self._holds.values() for hold in holds.values() if has_ended(hold, now_ns)]:
            self._remove(FacilityFact(hold=hold), "hold.ended")

    def open_curtailments(self, now_ns: int) -> dict[str, list[Curtailment]]:
        """By domain, those that have not ended, in the order of their starts."""
        found: dict[str, list[Curtailment]] = {}
        still_open = (each for each in self.curtailments.values() if not has_ended(each, now_ns))
        for each in sorted(still_open, key=lambda each: (each.start_time.ToNanoseconds(), each.id)):
            found.setdefault(each.domain, []).append(each)
        return found

    def curtail(self, curtailment: Curtailment, now_ns: int) -> Curtailment:
        while stored := self.curtailments.get(curtailment.id):
            if not has_ended(stored, now_ns):
                return stored
            curtailment.id = curtailments.next_id(curtailment.id)
        curtailments.check_room(self.curtailments.values(), now_ns)
        self._set(FacilityFact(curtailment=curtailment), "curtailment.set")
        return curtailment

    def widen_curtailments_margins(self, now_ns: int) -> None:
        """A margin that has grown applies to the curtailments that are already set. One that has shrunk does not."""
        for domain, stored in self.open_curtailments(now_ns).items():
            margin_percent = self.budgets[domain].margin_percent if domain in self.budgets else 0
            for each in stored:
                if (watts := limit_watts(each.cap_watts, margin_percent)) < each.limit_watts:
                    (lowered := copy_of(each)).limit_watts = watts
                    self._set(FacilityFact(curtailment=lowered), "curtailment.set")

    def end_curtailment(self, stored: Curtailment, now_ns: int) -> Curtailment:
        if has_ended(stored, now_ns):
            return stored
        (ended := copy_of(stored)).end_time.FromNanoseconds(now_ns)
        self._set(FacilityFact(curtailment=ended), "curtailment.ended")
        return ended

    def remove_old_curtailments(self, now_ns: int) -> None:
        before_ns = now_ns - CURTAILMENT_KEPT_DAYS * curtailments.DAY_NS
        for old in [each for each in self.curtailments.values() if has_ended(each, before_ns)]:
            self._remove(FacilityFact(curtailment=old), "curtailment.forgotten")

    def mark_feed(self, outage: FeedOutage, *, down: bool) -> None:
        if down:
            self._check_room([outage.domain], self.outages, "outages")
            self._set(FacilityFact(outage=outage), "feed.down")
        elif outage.domain in self.outages:
            self._remove(FacilityFact(outage=self.outages[outage.domain]), "feed.up")

    def note_meters(self, count: int, action: str) -> None:
        self.journal.put(self.collection, FacilityFact(meter_update=MeterUpdate(meters=count)), action)

    def _is_restricted(self, domain: str) -> bool:
        return domain in self.budgets or domain in self._holds or domain in self.outages

    def _check_room(self, domains: Iterable[str], by_domain: Mapping[str, object], what: str) -> None:
        if len(by_domain) + sum(domain not in by_domain for domain in domains) > MAX_BUDGETS:
            raise FailedPreconditionError(f"at most {MAX_BUDGETS} domains can have {what}")

    def _set(self, fact: FacilityFact, action: str) -> None:
        if fact != self.collection.latest.get(fact_key(fact)):
            self.journal.put(self.collection, fact, action)

    def _remove(self, fact: FacilityFact, action: str) -> None:
        self.journal.put(self.collection, fact, action, removed=True)

    def _index(self, before: FacilityFact | None, after: FacilityFact | None) -> None:
        self._index_by_kind(before, after)
        if (fact := after or before) and (domain := fact.budget.domain or fact.hold.domain or fact.outage.domain):
            (self._twins.add if self._is_restricted(domain) else self._twins.discard)(domain)

    def _index_by_kind(self, before: FacilityFact | None, after: FacilityFact | None) -> None:
        if before is not None:
            self.budgets.pop(before.budget.domain, None)
            self.outages.pop(before.outage.domain, None)
            self.curtailments.pop(before.curtailment.id, None)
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
        elif after.HasField("curtailment"):
            self.curtailments[after.curtailment.id] = after.curtailment
        elif after.HasField("hold"):
            self._holds.setdefault(after.hold.domain, {})[fact_key(after)] = after.hold
