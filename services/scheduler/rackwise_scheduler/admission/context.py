"""The parts that every step of admission looks at."""

from copy import copy
from typing import NamedTuple

from rackwise_scheduler.admission.fitting.fitter import Fitter
from rackwise_scheduler.admission.fitting.idle_fleet import IdleCopy, IdleFleet
from rackwise_scheduler.admission.fitting.prospects import Prospects
from rackwise_scheduler.admission.fitting.reserved_power import ReservedPower
from rackwise_scheduler.admission.fitting.set_aside import Beside
from rackwise_scheduler.admission.fitting.trial import Trial
from rackwise_scheduler.admission.fitting.windows import Windows
from rackwise_scheduler.admission.holders import Holders
from rackwise_scheduler.admission.jobs import PendingJob
from rackwise_scheduler.admission.limits.borrowing import Borrowing
from rackwise_scheduler.admission.limits.policy import Limits, Policy
from rackwise_scheduler.admission.queue.fair_share import FairShare
from rackwise_scheduler.admission.queue.pending_jobs import PendingJobs
from rackwise_scheduler.planner import UNLIMITED, JobDemand, Pace, Planner, twin_of


class Patience(NamedTuple):
    """How many units of the planner's work may be done without a pause. A replay has no other callers, and no limit."""

    decision_units: int = UNLIMITED
    review_units: int = UNLIMITED


class Context:
    """The planner, the holders, the limits and the queue, put together for the steps of admission."""

    def __init__(self, planner: Planner, half_life_ns: int, reservation_lead_ns: int, patience: Patience) -> None:
        self.patience, self._lead_ns = patience, reservation_lead_ns
        self.policy, self.holders, self.fair_share = Policy(), Holders(planner), FairShare(half_life_ns)
        self.queue = PendingJobs(self.policy, self.fair_share, planner.pace)
        self._connect(planner, IdleCopy(planner.fleet))

    def _connect(self, planner: Planner, idle: IdleCopy) -> None:
        self.planner, self.fleet, self.pace = planner, planner.fleet, planner.pace
        self.limits = Limits(self.policy, self.holders.accounts, planner.capacity)
        self.borrowing = self.queue.borrowing = Borrowing(self.policy, self.holders.accounts, planner.capacity)
        self.fitter = Fitter(planner, self.limits, ReservedPower(planner))
        self.beside = Beside(self.fitter, self.holders.accounts)
        self.idle = IdleFleet(idle, self.limits, planner.pace)
        self.windows = Windows(planner, self.holders, self.policy, self.fitter.reserved_power, self._lead_ns)
        self.prospects = Prospects(planner, self.windows)

    def fork(self, pace: Pace) -> "Context":
        """Fair share is shared, since a fork only reads it, and it moves with time anyway."""
        fork, planner = copy(self), self.planner.fork(pace)
        fork.policy = self.policy.copy()
        fork.holders, fork.queue = self.holders.fork(planner), self.queue.fork(fork.policy, pace)
        fork._connect(planner, self.idle.copy)
        fork.windows.open, fork.prospects.budgets_unknown = twin_of(self.windows.open), self.prospects.budgets_unknown
        return fork

    def trial(self, job: PendingJob, demand: JobDemand) -> Trial:
        return Trial(self.fitter, self.holders, job.owner, demand)
