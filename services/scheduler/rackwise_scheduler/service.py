"""Puts the scheduler together."""

from functools import partial

from google.protobuf import descriptor_pool

from rackwise.runtime.server.host import Service
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise_scheduler.admission import Admission, Patience
from rackwise_scheduler.api.assignment import AssignmentServicer
from rackwise_scheduler.api.attempts import AttemptServicer
from rackwise_scheduler.api.capacity import CapacityServicer
from rackwise_scheduler.api.idle import IdleServicer
from rackwise_scheduler.api.job_lists import JobLists
from rackwise_scheduler.api.job_search import JobSearchServicer
from rackwise_scheduler.api.lookup import Lookup
from rackwise_scheduler.api.maintenance import MaintenanceServicer
from rackwise_scheduler.api.mig import MigServicer
from rackwise_scheduler.api.pools import PoolServicer
from rackwise_scheduler.api.power import PowerServicer
from rackwise_scheduler.api.prices import PriceServicer
from rackwise_scheduler.api.queue import QueueServicer
from rackwise_scheduler.api.reservations import ReservationServicer
from rackwise_scheduler.api.scheduler import SchedulerServicer
from rackwise_scheduler.api.submission_lookup import SubmissionLookup
from rackwise_scheduler.api.submissions import SubmissionServicer
from rackwise_scheduler.api.submitting import Submitting
from rackwise_scheduler.api.tenants import TenantServicer
from rackwise_scheduler.api.usage import UsageServicer
from rackwise_scheduler.controllers.alerts import Alerts
from rackwise_scheduler.controllers.curtailments import Curtailments
from rackwise_scheduler.controllers.deadlines import Deadlines
from rackwise_scheduler.controllers.drains import Drains
from rackwise_scheduler.controllers.leases import Leases
from rackwise_scheduler.controllers.overload import Overload
from rackwise_scheduler.controllers.pool_members import RestrictedPools
from rackwise_scheduler.controllers.power_history import PowerHistory
from rackwise_scheduler.controllers.power_sharing import PowerSharing
from rackwise_scheduler.controllers.preemption import Preemptions
from rackwise_scheduler.controllers.queue import Queue
from rackwise_scheduler.controllers.reservations import Reservations
from rackwise_scheduler.controllers.runner import Controllers
from rackwise_scheduler.controllers.shedder import Shedder
from rackwise_scheduler.controllers.tenant_tokens import TenantTokens
from rackwise_scheduler.controllers.tenants import Tenants
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.decisions.plans import Plans
from rackwise_scheduler.idleness.cards import IdleCards
from rackwise_scheduler.idleness.controller import IdleJobs
from rackwise_scheduler.metering.books import Books
from rackwise_scheduler.metering.downtime import DowntimeRecorder
from rackwise_scheduler.metering.spending import SpendingCounter
from rackwise_scheduler.metering.store import UsageStore
from rackwise_scheduler.metrics import count_commits, scheduler_gauges
from rackwise_scheduler.planner import Planner, PowerRates
from rackwise_scheduler.relay import service as relay_service
from rackwise_scheduler.settings import SchedulerSettings
from rackwise_scheduler.state.assignments import Assignments
from rackwise_scheduler.state.offline_hardware import OfflineHardware
from rackwise_scheduler.state.records import Records
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.archive import Archive
from rackwise_scheduler.store.job_search import JobIndex
from rackwise_scheduler.store.submissions import SubmissionArchive
from rackwise_scheduler.store.tables import Store
from rackwise_scheduler.submissions.controller import SubmissionController, keep_forgetting
from rackwise_scheduler.submissions.jobs import Jobs
from rackwise_scheduler.submissions.runs import Runs
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.attachments import AttachmentWriter
from rackwise_scheduler.writer.ended_requests import MAX_ENDED_REQUESTS, EndedRequests
from rackwise_scheduler.writer.findings import FindingsWriter
from rackwise_scheduler.writer.grants import GrantWriter
from rackwise_scheduler.writer.hardware import HardwareWriter
from rackwise_scheduler.writer.pools import PoolWriter
from rackwise_scheduler.writer.power_limits import PowerLimitWriter
from rackwise_scheduler.writer.prices import PriceWriter
from rackwise_scheduler.writer.renames import Renames
from rackwise_scheduler.writer.reservations import ReservationWriter
from rackwise_scheduler.writer.restores import Restores
from rackwise_scheduler.writer.shards import ShardWriter
from rackwise_scheduler.writer.submissions import SubmissionWriter
from rackwise_scheduler.writer.tenants import TenantWriter

PATIENCE = Patience(decision_units=500, review_units=400)
"""Each is about a hundredth of a second."""


def _ns(seconds: float) -> int:
    return int(seconds * NS_PER_SECOND)


class Scheduler:
    """The state, the writers, the controllers and the servicers, each handed what it needs."""

    def __init__(
        self, settings: SchedulerSettings, surroundings: Surroundings, tokens: TenantTokens | None = None
    ) -> None:
        """There are no `tokens` to ask about where callers need none."""
        self.store = store = Store(surroundings)
        archive, ended = Archive(store.journal.database), EndedRequests()
        if not tokens:
            store.upgrade_steps.clear()
        store.allocations.observe(ended.apply, from_now=True)
        for allocation in archive.last_ended(MAX_ENDED_REQUESTS):
            ended.remember(allocation)
        rates = PowerRates(settings.default_gpu_watts, int(settings.core_watts * 1000), _ns(settings.ramp_seconds))
        half_life_ns, lead_ns = _ns(settings.fair_share_half_life_seconds), _ns(settings.reservation_lead_seconds)
        admission = Admission(planner := Planner(rates), half_life_ns, lead_ns, PATIENCE)
        self.state = state = State(store, admission, surroundings.peers, surroundings.clock, settings)
        decider = Decider(admission, state.pending, state.sharing, state.views, state.clock)
        offline = OfflineHardware(state.marks, state.views.nodes, state.fleet)
        assignments = Assignments(state.commits, state.allocations, state.sharing.layouts, offline)

        allocations = AllocationWriter(store, state, ended)
        plans = Plans(decider, settings)
        grants = GrantWriter(state, decider, allocations, ended, plans)
        shards = ShardWriter(store, state, allocations)
        hardware, findings = HardwareWriter(store, state), FindingsWriter(store)
        pools, reservations = PoolWriter(store, state), ReservationWriter(store, state)
        tenants = TenantWriter(store, state, allocations, pools, reservations)

        retention_days, pacing_ns = settings.allocation_retention_days, _ns(settings.drain_pacing_seconds)
        prices, usage = PriceWriter(store, state), UsageStore(store.journal)
        self.books = Books(state, usage, prices, admission.fair_share, retention_days)
        self.spending = SpendingCounter(state, self.books, usage)
        self.tenants = Tenants(state, tenants, allocations)
        self.lookup = lookup = Lookup(state, archive, allocations)
        leases, drains = Leases(state, allocations), Drains(state, allocations, pacing_ns)
        submissions, runs = SubmissionWriter(store, state), Runs(state, allocations, shards)
        attachments = AttachmentWriter(store, state.clock, settings.kept_output_mib_per_tenant << 20)
        jobs = Jobs(state, submissions, grants, allocations, runs)
        submitted = SubmissionController(state, submissions, grants, jobs)
        self.keep_forgetting = partial(keep_forgetting, state, attachments, _ns(retention_days * 86_400))
        queue = Queue(state, decider, grants)
        shedder = Shedder(state, decider, allocations, _ns(settings.max_power_grace_seconds))
        limits = PowerLimitWriter(store, state.clock)
        self.power, self.curtailments = PowerSharing(state, limits, assignments), Curtailments(state, limits)
        self.power_history = PowerHistory(state)
        idle_cards = IdleCards(state)
        self.idle_jobs = IdleJobs(state, idle_cards, admission.holders, allocations)
        # The queue comes last, so that it gets at once whatever the others free.
        controllers = (
            Renames(store, state, allocations, planner.update).tick,
            leases.steps,
            Deadlines(state, allocations).steps,
            drains.steps,
            drains.planned.steps,
            Overload(state, decider, findings, shedder).steps,
            self.idle_jobs.steps,
            Alerts(state, allocations, pacing_ns).steps,
            RestrictedPools(state, pools).tick,
            Reservations(state, decider, reservations, allocations).steps,
            DowntimeRecorder(state, Records(store.journal, store.downtimes), findings).steps,
            self.tenants.steps,
            state.spending.tick,
            submitted.steps,
            queue.build_idle_fleet,
            queue.wake,
            queue.review,
            queue.start_jobs,
            Preemptions(state, decider, grants, allocations).steps,
        )
        self.controllers = Controllers(state, controllers)
        self.restores = restores = Restores(store, state, allocations, shards, assignments, planner.update)
        named = SubmissionLookup(state, SubmissionArchive(store.journal.database))
        submitting = Submitting(state, named, plans, submissions, attachments, settings)
        of_tenants = TenantServicer(state, tenants, tokens, self.spending)
        servicers = (
            SchedulerServicer(state, decider, plans, grants, allocations, lookup, leases),
            MaintenanceServicer(state, hardware, drains),
            PoolServicer(state, decider, pools),
            MigServicer(state, hardware),
            AssignmentServicer(state, grants, allocations, shards, lookup, assignments, leases, restores),
            of_tenants,
            QueueServicer(state, decider),
            IdleServicer(state, idle_cards, admission.holders),
            CapacityServicer(state, decider, pools),
            ReservationServicer(state, decider, reservations),
            UsageServicer(self.books, state.billing),
            PriceServicer(state, prices, self.books.closing, self.spending, of_tenants),
            PowerServicer(state, self.power, self.curtailments, self.power_history),
            SubmissionServicer(
                state, named, lookup, submitting, JobLists(state, decider, named), submissions, jobs, submitted
            ),
            JobSearchServicer(state, decider, JobIndex(store.journal.database), named.archive, lookup),
            AttemptServicer(state, lookup, named.archive, attachments, runs, submitted),
        )
        # A PoolServicer serves PoolService, and so on.
        find = descriptor_pool.Default().FindServiceByName
        self.servicers = [(find(f"rackwise.v1.{type(each).__name__.removesuffix('r')}"), each) for each in servicers]


def build(settings: SchedulerSettings, surroundings: Surroundings) -> Service:
    tokens = None if settings.insecure else TenantTokens(surroundings.peers, surroundings.clock)
    scheduler = Scheduler(settings, surroundings, tokens)
    journal, views = scheduler.store.journal, scheduler.state.views
    count_commits(scheduler.state)
    relay = relay_service.build(
        scheduler.lookup.find, scheduler.lookup.has_shard, scheduler.lookup.release, journal.record
    )
    return Service(
        servicers=[*scheduler.servicers, *relay.servicers],
        background=[
            *relay.background,
            journal.supervise,
            scheduler.books.run,
            scheduler.spending.run,
            *([partial(scheduler.tenants.settle_tokens, tokens)] if tokens else []),
            scheduler.restores.run,
            scheduler.keep_forgetting,
            scheduler.controllers.run,
            scheduler.power.run,
            scheduler.curtailments.run,
            scheduler.power_history.run,
            scheduler.idle_jobs.run,
            views.nodes.follow,
            views.building.follow,
            views.follow_verdicts,
            *(view.keep_confirming for view in views.all),
        ],
        ready=[views.inventory.fresh],
        on_stop=[journal.close, scheduler.books.try_to_save, *relay.on_stop],
        gauges=[lambda: scheduler_gauges(scheduler.state)],
    )
