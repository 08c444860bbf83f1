"""One node: its parts, and the report that they add up to."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version

from rackwise.facts.annotations import EXECUTE_LABEL, NVLINK_DOMAIN, SUBMISSIONS_LABEL
from rackwise.facts.names import clipped
from rackwise.runtime.timing.clock import Clock
from rackwise.v1.assignment_pb2 import Assignment
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED, HEALTH_UNHEALTHY, HEALTH_UNKNOWN, Device
from rackwise.v1.inventory_pb2 import Node
from rackwise_node.agent.records import Records
from rackwise_node.assignment.acceptance import Acceptance
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.cgroups.tree import GroupTree
from rackwise_node.hardware.card_modes import CardModes
from rackwise_node.hardware.lifecycle import Lifecycle
from rackwise_node.hardware.passthrough import Passthrough
from rackwise_node.hardware.power_limits import PowerLimits
from rackwise_node.hardware.power_orders import PowerOrders
from rackwise_node.hardware.scrubs import Scrubs
from rackwise_node.hardware.shared_limits import SharedLimits
from rackwise_node.hardware.shim_trials import ShimTrials
from rackwise_node.hardware.turns.arbiter import Arbiter
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.messages import detection_notes
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.monitor.rdma import RdmaPorts
from rackwise_node.runner.driver import Driver
from rackwise_node.runner.hooks.claim import ClaimHook
from rackwise_node.runner.hooks.control_group import ControlGroupHook
from rackwise_node.runner.hooks.device_filter import DeviceFilterHook
from rackwise_node.runner.hooks.devices import DevicesHook, MissedResetsHook
from rackwise_node.runner.hooks.power import PowerHook
from rackwise_node.runner.hooks.sandbox import SandboxHook
from rackwise_node.runner.hooks.secrets import SecretsHook
from rackwise_node.runner.hooks.sharing import MigHook, MpsHook, TimeSliceHook, TurnHook
from rackwise_node.runner.hooks.shim import ShimHook
from rackwise_node.runner.hooks.vfio import VfioHook
from rackwise_node.runner.hooks.workload import WorkloadHook
from rackwise_node.runner.killing import Killer
from rackwise_node.runner.leases import Leases
from rackwise_node.runner.marked_jobs import MarkedJobs
from rackwise_node.runner.reconciler import Reconciler
from rackwise_node.runner.recovery import Recovery
from rackwise_node.runner.runners import Runners
from rackwise_node.runner.secrets import NO_SECRETS, JobSecrets
from rackwise_node.runner.shard_runner import Steps
from rackwise_node.runner.share_watch import ShareWatch
from rackwise_node.settings import NodeSettings
from rackwise_node.upkeep.checks import Checks
from rackwise_node.upkeep.repairs import Repairs

_MOST_NOTES = 16
_VERSION = version("rackwise")


class Agent:
    """One node: the parts that watch its cards and run its shards, and the report that they add up to."""

    def __init__(
        self,
        machine: Machine,
        settings: NodeSettings,
        records: Records,
        scheduler: SchedulerLink,
        clock: Clock,
        on_change: Callable[[str], None],
        secrets: JobSecrets = NO_SECRETS,
        marked: MarkedJobs | None = None,
        groups: GroupTree | None = None,
        drivers: Sequence[Driver] = (),
    ) -> None:
        def changed() -> None:
            on_change(machine.name)
            self.scrubs.note_users()
            self.holdings.pulse.fire()

        def holders_changed() -> None:
            self.scrubs.note_departures()
            self.monitor.holders_changed(any_forgotten=bool(self.holdings.forgotten))
            self.scrubs.note_users()

        self.machine, self.secrets, self.groups = machine, secrets, groups or GroupTree()
        self.holdings: Holdings = Holdings(machine.name, scheduler, holders_changed)
        self.acceptance = Acceptance(machine, records.names, self.holdings.pulse.fire)
        self.monitor: Monitor = Monitor(
            machine, settings, records.faults, records.processes, clock, self.holdings.of_card, changed
        )
        shared = SharedLimits(None if machine.simulated else records.shared_limits)
        self.limits = limits = PowerLimits(machine, self.holdings, records.caps, shared, self.monitor)
        self.power_orders = PowerOrders(self.acceptance, self.holdings, limits, self.monitor)
        self.modes = CardModes(machine, self.acceptance, self.holdings, records.daemons, records.slices, self.monitor)
        lifecycle = Lifecycle(settings, records.used_devices, self.monitor, clock)
        self.scrubs: Scrubs = Scrubs(self.holdings, self.monitor, lifecycle)
        self.passthrough = Passthrough(machine, settings, records.passed_cards, self.holdings, self.monitor, lifecycle)
        self.arbiter = Arbiter(machine, settings, self.acceptance, self.holdings, self.monitor, scheduler)
        killer = Killer(self.monitor, self.modes, lifecycle)
        self.shims = records.shims
        self.shim_trials = ShimTrials(
            settings, self.acceptance, self.holdings, self.monitor, self.shims, records.shim_trials, clock
        )
        self.checks = Checks(machine, settings, self.acceptance, self.holdings, self.monitor, records.checks, clock)
        self.repairs = Repairs(
            machine, settings, self.holdings, self.monitor, self.checks, limits, records.repair, clock
        )
        self.rdma = RdmaPorts(settings.driver_root, settings.rdma_ports, records.rdma_ports)
        claim = ClaimHook(machine, scheduler, self.holdings, self.monitor, self.modes)
        control_group = ControlGroupHook(machine, settings, self.holdings, self.groups)
        hooks = (
            PowerHook(self.holdings, limits, self.monitor),
            MissedResetsHook(lifecycle),
            MigHook(self.modes),
            MpsHook(self.modes, self.groups),
            TimeSliceHook(self.modes),
            DevicesHook(self.holdings, self.monitor, lifecycle, self.scrubs, killer),
            ShimHook(settings, self.monitor, self.shim_trials, self.shims, lambda key: self.shares.report_now(key)),
            VfioHook(self.passthrough, self.monitor),
            TurnHook(self.arbiter),
            SecretsHook(secrets),
            control_group,
            DeviceFilterHook(settings, self.monitor, self.groups),
            SandboxHook(self.groups),
            WorkloadHook(scheduler, drivers, killer),
        )
        steps = Steps(machine, self.holdings, scheduler, claim, control_group, hooks, drivers)
        self.runners = Runners(steps, self.acceptance, records.shards, clock)
        self.shares: ShareWatch = ShareWatch(
            settings, self.holdings, self.monitor, self.runners, killer, self.shims, scheduler, clock
        )
        self.leases = Leases(self.holdings, self.runners, scheduler)
        self.recovery = Recovery(
            self.acceptance,
            self.holdings,
            self.monitor,
            self.runners,
            self.leases,
            scheduler,
            records.claims,
            marked or MarkedJobs(),
            clock,
            partial(on_change, machine.name),
        )
        self.reconciler = Reconciler(scheduler, self.acceptance, self.holdings, limits, self.runners, self.recovery)
        kinds = ",".join(sorted(set(settings.execute)))
        self._abilities = dict.fromkeys((EXECUTE_LABEL, SUBMISSIONS_LABEL), kinds) if kinds else {}
        self.proves_at_shared_limits = settings.gpu_proof_at_minimum_power
        """An empty card that shares power is slow, and would miss a deadline that was measured at full power."""
        self._caps = records.caps
        self._has_run_before = bool(records.names.records)

    def assign(self, assignment: Assignment, *, after_break: bool) -> None:
        if after_break and (self.holdings.has_heard or self._has_run_before or assignment.HasField("backup_time")):
            self.scrubs.note_absence()
        if after_break:
            self.power_orders.note_break()
        self.recovery.receive(assignment, after_break=after_break)

    def is_settled(self) -> bool:
        return self.holdings.has_heard and not self.recovery.is_unsettled()

    def knows_foreign_use(self) -> bool:
        """Before then, a report would call the holders' own processes foreign."""
        cards, holdings = self.monitor.cards, self.holdings
        idle = not any(card.processes for card in cards.values())
        return idle or (holdings.has_heard and not holdings.possibly_adopted(cards))

    def report(self) -> Node:
        machine, cards = self.machine, self.monitor.cards.values()
        domains = {card.facts.nvlink_domain for card in cards} - {""}
        fabric = {NVLINK_DOMAIN: domains.pop()} if len(domains) == 1 else {}
        return Node(
            name=machine.name,
            host_id=machine.host_id,
            boot_id=machine.boot_id,
            cpu_milli=machine.cpu_milli,
            host_memory_mib=machine.host_memory_mib,
            idle_watts=machine.idle_watts,
            simulated=machine.simulated,
            observe_only=machine.observe_only,
            reported_labels={**fabric, **machine.labels, **self._abilities},
            devices=map(self._describe, cards),
            detection_notes=detection_notes(self.monitor.probes)[:_MOST_NOTES],
            confinement_gaps=() if machine.simulated else self.groups.gaps(),
            version=_VERSION,
            host_faults=sorted({clipped(self.monitor.host_fault_of(card)) for card in cards} - {""})[:_MOST_NOTES],
            rdma_fault=clipped(self.rdma.fault),
            repair=self.repairs.repair if self.repairs.repair.id else None,
        )

    def _describe(self, card: Card) -> Device:
        """With its own power limit, and not a job's cap, which the next job must not be booked at."""
        device = card.message()
        if device.health != HEALTH_QUARANTINED and (fault := self.monitor.host_fault_of(card)):
            device.health, device.health_reason = HEALTH_UNHEALTHY, clipped(f"on its host, {fault}")
        elif device.health == HEALTH_HEALTHY and (hold := self.checks.hold_on(card)):
            device.health, device.health_reason, device.awaits_check = HEALTH_UNKNOWN, hold, True
        if check := self.checks.last(device.uuid):
            device.last_check.CopyFrom(check)
        if own_watts := self._caps.own_limit_watts(device.uuid):
            device.power_limit_watts = own_watts
        can_cap = card.backend.sets_power_limits and bool(device.min_power_limit_watts and device.power_limit_watts)
        device.power_cappable = self.machine.allows_capping and can_cap
        device.supports_spill = self.shim_trials.can_spill(card)
        if mig := card.facts.mig:
            device.mig.manageable = mig.manageable and not self.machine.observe_only
            device.mig.switch_obstacle = self.machine.mig_switch_obstacle(mig)
            device.mig.switchable = not device.mig.switch_obstacle
        return device
