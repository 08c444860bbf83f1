"""Finds a place that the planner and the limits both allow."""

from dataclasses import dataclass, replace

from rackwise_scheduler.admission.fitting.reserved_power import ReservedPower, with_reserved_watts
from rackwise_scheduler.admission.jobs import Owner, Use, use_of
from rackwise_scheduler.admission.limits.policy import Breach, Limits
from rackwise_scheduler.planner import (
    JobDemand,
    Mask,
    Placement,
    Planner,
    Proposal,
    Refusal,
    Rejection,
    record,
)


@record
class Attempt:
    """One try at placing a job within its limits. It is put into words only when asked."""

    proposal: Proposal
    placements: tuple[Placement, ...] = ()
    """Empty if it does not fit, or a limit refuses what the planner proposed."""
    breach: Breach | None = None
    unpowered: Refusal | None = None
    """It fits only in watts that are set aside. That can be explained only while they are."""
    estimate: Use | None = None
    """What all its shards would use, where only one of them was placed."""

    def use(self) -> Use:
        return self.estimate or use_of(self.placements)

    def refusal(self, examples: int = 1) -> Refusal:
        if self.breach is None:
            return self.unpowered or self.proposal.refusal(examples)
        return Refusal(0, (Rejection(self.breach.cause, 0, self.breach.shortfall),))

    def lasting_refusal(self) -> Refusal:
        """For one that not even an idle fleet would admit."""
        refusal = self.refusal()
        return replace(refusal, lasting=refusal)

    def lacks_room(self) -> bool:
        """Nothing but a change on some node can help it."""
        return self.breach is None and self.proposal.lacks_room()


@dataclass(frozen=True, slots=True)
class Fitter:
    """Asks the planner for a place, and asks again where a quota or reserved watts forbid the first."""

    planner: Planner
    limits: Limits
    reserved_power: ReservedPower

    def attempt(self, owner: Owner, demand: JobDemand, allowed: Mask | None) -> Attempt:
        """Where a limit or a budget forbids the closest nodes, the job is tried as if it had no preference."""
        attempt = self._within_limits(owner, demand, allowed)
        if demand.prefer_within and not (attempt.placements or attempt.lacks_room()):
            return self._within_limits(owner, replace(demand, prefer_within=()), allowed)
        return attempt

    def _within_limits(self, owner: Owner, demand: JobDemand, allowed: Mask | None) -> Attempt:
        """Where the best cards would pass a quota, those of the other models are tried."""
        # Adopted work already runs, so it counts against the limits, but they cannot refuse it.
        accounts = [] if demand.shard.adopting else self.limits.policy.limited(owner)
        if accounts and demand.nodes > 1 and (sure := self.limits.sure_breach(accounts, demand)):
            return Attempt(self.planner.unplaced(demand, allowed), breach=sure)
        first: Breach | None = None
        avoided = demand.shard.requests[0].avoided_models if demand.shard.requests else frozenset()
        while True:
            proposal = self.planner.place(demand, allowed)
            if not proposal.placements:
                return Attempt(proposal, breach=first)
            if demand.reserved_uuids and self.reserved_power.is_taken_by(proposal.placements, demand):
                if not (beside := self._beside_reserved_power(owner, demand, allowed)).placements:
                    return replace(beside, breach=first)
                proposal = beside.proposal
            breach = self.limits.breach(accounts, use_of(proposal.placements)) if accounts else None
            if breach is None:
                return Attempt(proposal, proposal.placements)
            first, avoided = first or breach, avoided | breach.models
            # Whole cards count alike against a limit on all GPUs, and only one model leaves no other to try.
            is_alike = breach.left_milli is not None and not any(each.shared for each in demand.shard.requests)
            if not breach.models or is_alike or avoided >= {*self.planner.capacity.models} - {""}:
                return Attempt(proposal, breach=first)
            demand = demand.with_each_request(avoided_models=avoided)

    def _beside_reserved_power(self, owner: Owner, demand: JobDemand, allowed: Mask | None) -> Attempt:
        reserved, power = demand.reserved_uuids, self.reserved_power
        if owner.preemptible and any(not request.favoured_uuids for request in demand.shard.requests):
            # A job that may borrow a reserved card borrows its watts with it.
            proposal = self.planner.place(demand.with_each_request(favoured_uuids=power.cards(reserved)), allowed)
            if proposal.placements and not power.is_taken_by(proposal.placements, demand):
                return Attempt(proposal, proposal.placements)
        with power.set_aside(reserved):
            proposal = self.planner.place(demand, allowed)
            if proposal.placements:
                return Attempt(proposal, proposal.placements)
            refusal = proposal.refusal()
        return Attempt(proposal, unpowered=with_reserved_watts(refusal))
