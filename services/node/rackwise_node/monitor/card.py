"""One device as the node sees it now: its facts, its health and its last reading."""

from collections.abc import Sequence
from dataclasses import replace

from rackwise.facts.names import clipped
from rackwise.limits import MAX_DEVICE_MEMORY_MIB
from rackwise.v1 import device_pb2 as pb
from rackwise_node.backends.facts import DeviceFacts, Sample
from rackwise_node.backends.interface import Backend
from rackwise_node.messages import device_message, plausible
from rackwise_node.monitor.foreign_use import ForeignUse, Holder, foreign_use
from rackwise_node.monitor.health import DeviceHealth


class Card:
    def __init__(self, backend: Backend, facts: DeviceFacts, health: DeviceHealth) -> None:
        self.backend = backend
        self.facts = facts
        self.health = health
        self.takes_readings = True
        self.limit_changes = 0
        """How often this service has set its power limit. A call that overlaps a change may give the old one."""
        self.sample: Sample | None = None
        self.sampled_at = 0.0
        self.foreign: ForeignUse | None = None
        self.killed: dict[int, str] = {}
        """The allocation of each process that a reset has killed, and the driver still lists."""
        self._allocation_of: dict[int, str] = {}

    def observe(self, sample: Sample, allocation_of: dict[int, str], now: float) -> None:
        self.sample, self.sampled_at, self._allocation_of = sample, now, allocation_of
        self.health.observe(sample)
        if sample.power_limit_watts not in (None, self.facts.power_limit_watts):
            self.facts = replace(self.facts, power_limit_watts=sample.power_limit_watts)

    def find_strangers(self, holders: Sequence[Holder]) -> None:
        """A reading that cannot list processes leaves the last finding as it is."""
        if self.sample is not None and self.sample.processes is not None:
            self.foreign = foreign_use(self.sample.processes, self._allocation_of, holders, self.foreign)

    def reportable(self) -> object:
        """Differs whenever `message` would."""
        return self.facts, self.health.status, self.foreign

    def message(self) -> pb.Device:
        device, status = device_message(self.facts), self.health.status
        device.health = pb.Health.Value(f"HEALTH_{status.condition.name}")
        device.health_reason, device.fault_id = clipped(status.reason), status.fault_id
        if self.foreign:
            memory_mib = plausible(self.foreign.memory_mib, 0, MAX_DEVICE_MEMORY_MIB)
            device.foreign_use.CopyFrom(pb.ForeignUse(processes=self.foreign.processes, memory_mib=memory_mib))
        return device
