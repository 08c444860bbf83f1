"""The fleet as it would be with no job, no foreign process and nothing out of service."""

from dataclasses import replace

from rackwise_scheduler.admission.fitting.fitter import Attempt, Fitter
from rackwise_scheduler.admission.fitting.reserved_power import ReservedPower
from rackwise_scheduler.admission.holders import Accounts
from rackwise_scheduler.admission.jobs import FEW_NODES, PendingJob, use_of
from rackwise_scheduler.admission.limits.policy import Limits, Policy
from rackwise_scheduler.planner import TIER_NAMES, DeviceFacts, Fleet, NodeFacts, Pace, Pass, Planner

_BEST_PASS = Pass(max(TIER_NAMES))
_ATTEMPTS_KEPT = 4096
_NODES_FOR_A_REFUSAL, _UNITS_A_NODE = 1024, 16


class IdleCopy:
    """A second planner with the same hardware and no jobs. It is built when first needed, and caught up when asked."""

    def __init__(self, real: Fleet) -> None:
        self.planner = Planner(real.rates, real.pace)
        self.attempts: dict[object, Attempt] = {}
        """They hold until its hardware or its budgets change."""
        self.is_wanted = False
        """A refusal had to do without it."""
        self._real, self._fleet, self._update = real, self.planner.fleet, self.planner.update
        self._copied: list[NodeFacts] = []
        self._versions = (-1, -1)

    @property
    def nodes_behind(self) -> int:
        return len(self._real.nodes) - len(self._copied)

    def catch_up(self, pace: Pace) -> None:
        """It may be cut short or paused between two nodes, and keeps what it has done."""
        real, fleet = self._real, self._fleet
        if self._versions == (versions := (real.facts_version, real.power.limits_version)):
            return
        for row, node in enumerate(real.nodes):
            if row == len(self._copied) or self._copied[row] is not node:
                pace.spend(_UNITS_A_NODE)
                self._copy(row)
        self._follow_pools()
        for uuid, _ in real.fixed_profiles.items() ^ fleet.fixed_profiles.items():
            self._update.set_fixed_profile(uuid, real.fixed_profiles.get(uuid))
            self.attempts.clear()
        if self._versions[1] != real.power.limits_version:
            for domain, _ in real.power.limits.items() ^ fleet.power.limits.items():
                self._update.set_limit(domain, real.power.limits.get(domain))
                self.attempts.clear()
        self._versions, self.is_wanted = versions, False

    def _follow_pools(self) -> None:
        if self._fleet.pools is not self._real.pools:
            self._update.set_pools(self._real.pools)
            self.attempts.clear()

    def _copy(self, row: int) -> None:
        self._follow_pools()
        self._copied[row : row + 1] = [node := self._real.nodes[row]]
        devices = tuple(map(_idle, node.devices))
        idle = replace(node, silent=False, observe_only=False, awaits_reboot=False, rdma_fault="", devices=devices)
        if self._fleet.nodes[row : row + 1] != [idle]:
            for device in node.devices:
                self._update.set_pass(device.uuid, _BEST_PASS)
            self._update.set_node(idle)
            self.attempts.clear()


class IdleFleet:
    """Tries jobs on the idle copy. A fork of admission shares that copy, and forks it only for a large job."""

    def __init__(self, copy: IdleCopy, real_limits: Limits, pace: Pace) -> None:
        self.copy, self._real_limits, self._pace = copy, real_limits, pace
        self._no_use = Limits(real_limits.policy, Accounts(), copy.planner.capacity, heeds_owner_load=False)
        self._no_limits = replace(self._no_use, policy=Policy())

    def ever(self, job: PendingJob) -> Attempt:
        """With its tenant, user and class holding nothing either. A large job that fits by arithmetic counts."""
        self.copy.catch_up(self._pace)
        key = job.demand, job.allowed_nodes, job.owner, self._no_use.policy.version
        return self.copy.attempts.get(key) or self._keep(key, self._attempt(job, self._no_use))

    def ever_exactly(self, job: PendingJob) -> Attempt:
        return self._place(job, self._no_use) if (attempt := self.ever(job)).estimate else attempt

    def ever_if_built(self, job: PendingJob) -> Attempt | None:
        """Building it for a large fleet takes seconds, which a mere refusal is not worth."""
        self.copy.is_wanted = self.copy.nodes_behind > _NODES_FOR_A_REFUSAL
        return None if self.copy.is_wanted else self.ever(job)

    def beside_present_use(self, job: PendingJob) -> Attempt:
        """Whether a limit stands in its way now, whatever the hardware is doing."""
        self.copy.catch_up(self._pace)
        return self._attempt(job, self._real_limits)

    def _attempt(self, job: PendingJob, limits: Limits) -> Attempt:
        accounts = limits.policy.limited(job.owner)
        if job.demand.nodes > 1 and (sure := limits.sure_breach(accounts, job.demand)):
            return Attempt(self.copy.planner.unplaced(job.demand, None), breach=sure)
        key = job.demand, job.allowed_nodes
        unlimited = self.copy.attempts.get(key) or self._keep(key, self._limits_aside(job))
        if not unlimited.placements or not limits.breach(accounts, unlimited.use()):
            return unlimited
        return self._place(job, limits)

    def _limits_aside(self, job: PendingJob) -> Attempt:
        planner, demand = self.copy.planner, job.demand
        if demand.nodes > FEW_NODES and planner.may_fit(demand, planner.mask_of(job.allowed_nodes)):
            one = self._place(replace(job, demand=demand.one_shard()), self._no_limits)
            if one.placements:
                return replace(one, estimate=use_of(one.placements).times(demand.nodes))
        return self._place(job, self._no_limits)

    def _place(self, job: PendingJob, limits: Limits) -> Attempt:
        planner = self.copy.planner
        if self._pace.can_pause and job.demand.nodes > FEW_NODES:
            planner = planner.fork(self._pace)
        elif self._pace.can_pause:
            self._pace.spend(_UNITS_A_NODE)  # The copy counts its work on the live planner's pace, which never pauses.
        fitter = Fitter(planner, limits, ReservedPower(planner))
        return fitter.attempt(job.owner, job.demand, planner.mask_of(job.allowed_nodes))

    def _keep(self, key: object, attempt: Attempt) -> Attempt:
        """One that was made on a fork would keep all of that in memory."""
        attempts = self.copy.attempts
        if not self._pace.can_pause or attempt.proposal.nodes <= FEW_NODES:
            if len(attempts) >= _ATTEMPTS_KEPT:
                attempts.clear()
            attempts[key] = attempt
        return attempt


def _idle(device: DeviceFacts) -> DeviceFacts:
    """Most cards are idle as they are reported, and are shared with the real fleet."""
    if not (
        device.missing or device.unhealthy or device.foreign_processes or device.unmarked_mib or device.mig_instances
    ):
        return device
    return replace(
        device, missing=False, unhealthy="", health_reason="", foreign_processes=0, unmarked_mib={}, mig_instances=()
    )
