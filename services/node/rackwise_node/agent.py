"""One node: its monitor and its reconciler, and the report that they add up to."""

from collections.abc import Callable

from rackwise.runtime.clock import Clock
from rackwise.v1.assignment_pb2 import Assignment
from rackwise.v1.inventory_pb2 import Node
from rackwise_node.machine import Machine
from rackwise_node.messages import detection_notes
from rackwise_node.monitor.fault_file import FaultFile
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.reconciler import Reconciler
from rackwise_node.settings import NodeSettings
from rackwise_node.uplink.scheduler import SchedulerLink

_MOST_NOTES = 16


class Agent:
    def __init__(
        self,
        machine: Machine,
        settings: NodeSettings,
        faults: FaultFile,
        scheduler: SchedulerLink,
        clock: Clock,
        on_change: Callable[[str], None],
    ) -> None:
        self.machine = machine
        self.reconciler = Reconciler(machine, scheduler)
        self.monitor = Monitor(
            machine, settings, faults, clock, self.reconciler.holders_of, lambda: on_change(machine.name)
        )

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
            devices=[card.message() for card in self.monitor.cards.values()],
            detection_notes=detection_notes(self.monitor.probes)[:_MOST_NOTES],
        )
