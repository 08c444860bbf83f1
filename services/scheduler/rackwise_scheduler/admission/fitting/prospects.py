"""What a job asks at one moment, and where it could go once the holders have left."""

from dataclasses import dataclass, replace

import numpy as np

from rackwise_scheduler.admission.fitting.windows import Windows
from rackwise_scheduler.admission.jobs import NEVER, PendingJob
from rackwise_scheduler.planner import Eligible, Fleet, JobDemand, PlannedDrain, Planner

_NS_PER_SECOND = 10**9
_DAY_NS = 86_400 * _NS_PER_SECOND
_ENDS_TRIED = 8
DRAIN_LEAD_NS = _NS_PER_SECOND
"""Jobs are gone this long before a planned drain, so that the tick that ends them is in time."""


@dataclass(frozen=True, slots=True)
class Prospect:
    """The soonest moment at which a job has enough eligible nodes, and what it asks of them then."""

    demand: JobDemand
    eligible: Eligible
    not_before_ns: int  # 0 unless it must wait for a reservation to end.


class Prospects:
    """Adds to a job's demand what depends on the time: others' reservations, planned drains and verdicts' ages."""

    def __init__(self, planner: Planner, windows: Windows) -> None:
        self.budgets_unknown = False
        self._planner, self._windows = planner, windows

    def demand(self, job: PendingJob, start_ns: int) -> JobDemand:
        demand = job.demand
        if self._windows.open and not demand.shard.adopting and (fences := self._windows.fences(job, start_ns)):
            demand = demand.with_each_request(fences=fences)
        if self._windows.open and (own := self._windows.own_cards(job.owner.tenant, start_ns)):
            demand = demand.with_each_request(favoured_uuids=own)
        fleet = self._planner.fleet
        if self._windows.open and fleet.power.limits and not demand.shard.adopting:
            demand = replace(demand, reserved_uuids=self._windows.with_watts_kept(job, start_ns))
        if fleet.planned_drains and not demand.shard.adopting:
            shard = replace(demand.shard, cut_short_until_ns=_cut_short_until_ns(fleet, job, start_ns))
            demand = replace(demand, shard=shard, is_open_ended=job.longest_ns >= NEVER)
        if job.max_verdict_age_ns:
            # Up to a whole second, so that the jobs of that second share a shape.
            since_ns = -((job.max_verdict_age_ns - start_ns) // _NS_PER_SECOND) * _NS_PER_SECOND
            demand = demand.with_each_request(judged_since_ns=since_ns)
        return replace(demand, shard=replace(demand.shard, budgets_unknown=True)) if self.budgets_unknown else demand

    @property
    def version(self) -> object:
        """It moves whenever nodes may have come back into service."""
        return self._planner.fleet.facts_version - self._planner.fleet.renewals, self.budgets_unknown

    def shortest_like(self, job: PendingJob, start_ns: int) -> int:
        """Any job that may run for this long meets every reservation and planned drain that this one meets."""
        drains = self._planner.fleet.planned_drains.values()
        met_ns = [each.start_ns for each in drains if each.start_ns < start_ns + job.longest_ns]
        return max([*met_ns, self._windows.last_met_ns(job, start_ns)]) - start_ns + 1

    def eligible(self, job: PendingJob, demand: JobDemand) -> Eligible:
        eligible, allowed = self._planner.capacity.eligible(demand.shard), self._planner.mask_of(job.allowed_nodes)
        return eligible if allowed is None else eligible._replace(nodes=eligible.nodes & allowed)

    def of(self, job: PendingJob, now_ns: int) -> Prospect | None:
        """None if it has too few nodes, now and as each reservation ends within the day."""
        ends_ns = self._windows.open.ends_between(now_ns, now_ns + _DAY_NS)
        for start_ns in (now_ns, *ends_ns[:_ENDS_TRIED]):
            demand = self.demand(job, start_ns)
            if np.count_nonzero((eligible := self.eligible(job, demand)).nodes) >= demand.nodes:
                return Prospect(demand, eligible, start_ns if start_ns > now_ns else 0)
        return None


def _cut_short_until_ns(fleet: Fleet, job: PendingJob, start_ns: int) -> int:
    """The start of the last planned drain that the job must keep away from, so that few shapes serve all jobs.

    A job without an end would meet every drain, and keeps away only from those too near to give it its grace.
    """

    def is_too_near(drain: PlannedDrain) -> bool:
        if job.longest_ns < NEVER:
            return start_ns + job.longest_ns > drain.start_ns
        grace_ns = job.owner.grace_ns if drain.grace_ns is None else drain.grace_ns
        return start_ns + grace_ns + DRAIN_LEAD_NS >= drain.start_ns

    return max((drain.start_ns for drain in fleet.planned_drains.values() if is_too_near(drain)), default=0)
