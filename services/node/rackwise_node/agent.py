"""One node: its monitor and its reconciler, and the report that they add up to."""

from collections.abc import Callable

from rackwise.runtime.clock import Clock
from rackwise.v1.assignment_pb2 import Assignment
from rackwise.v1.device_pb2 import Device
from rackwise.v1.inventory_pb2 import Node
from rackwise_node.machine import Machine
from rackwise_node.messages import detection_notes
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.fault_file import FaultFile
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.reconciler import Reconciler
from rackwise_node.settings import NodeSettings
from rackwise_node.steps.power import PowerCaps
from rackwise_node.uplink.scheduler import SchedulerLink

_MOST_NOTES = 16


class Agent:
    def __init__(
        self,
        machine: Machine,
        settings: NodeSettings,
        faults: FaultFile,
        caps: PowerCaps,
        scheduler: SchedulerLink,
        clock: Clock,
        on_change: Callable[[str], None],
    ) -> None:
        def changed() -> None:
            on_change(machine.name)
            self.reconciler.wake()

        self.machine = machine
        self._caps = caps
        self.monitor = Monitor(machine, settings, faults, clock, lambda uuid: self.reconciler.holders_of(uuid), changed)
        self.reconciler: Reconciler = Reconciler(machine, scheduler, caps, self.monitor.cards, self.monitor.driver)

    def assign(self, assignment: Assignment) -> None:
        self.reconciler.apply(assignment)
        self.monitor.holders_changed()

    def report(self) -> Node:
        machine = self.machine
        return Node(
            name=machine.name,
            host_id=machine.host_id,
            boot_id=machine.boot_id,
            cpu_milli=machine.cpu_milli,
            host_memory_mib=machine.host_memory_mib,
            idle_watts=machine.idle_watts,
            simulated=machine.simulated,
            observe_only=machine.observe_only,
            reported_labels=machine.labels,
            devices=map(self._describe, self.monitor.cards.values()),
            detection_notes=detection_notes(self.monitor.probes)[:_MOST_NOTES],
        )

    def _describe(self, card: Card) -> Device:
        """With its own power limit, and not a job's cap, which the next job must not be booked at."""
        device = card.message()
        if own_watts := self._caps.own_limit_watts(device.uuid):
            device.power_limit_watts = own_watts
        can_cap = card.backend.sets_power_limits and bool(device.min_power_limit_watts and device.power_limit_watts)
        device.power_cappable = self.machine.allows_capping and can_cap
        return device
