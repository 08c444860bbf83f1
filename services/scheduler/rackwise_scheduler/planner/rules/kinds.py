"""The kinds of rule. A rule judges many rows at once, and can describe its refusal of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from rackwise_scheduler.planner.index.columns import DeviceFlag, NodeFlag
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Mask, Numbers, Rows
from rackwise_scheduler.planner.model.decision import Cause, Shortfall
from rackwise_scheduler.planner.model.demand import DeviceDemand, ShardDemand
from rackwise_scheduler.planner.model.facts import DeviceFacts, NodeFacts


class Reads(IntEnum):
    """What a rule's answer for one node depends on, besides the job. The less it is, the more the planner can reuse."""

    STATE = 0
    """Only that node's `STATE_COLUMNS`, and what their codes stand for. Nodes in one state are judged once for all."""
    NODE = 1
    """Also its name, its labels, its devices' ids or their verdicts. Each node is judged, and again when it changes."""
    ANYTHING = 2
    """Also readings, budgets or other nodes. Every node is judged for every decision."""


@dataclass(frozen=True, kw_only=True)
class NodeRule(ABC):
    """A rule that admits or refuses a node as a whole. Where it refuses a shard, it refuses any that asks for more."""

    cause: Cause
    reads: Reads = Reads.ANYTHING
    applies: Callable[[ShardDemand], object] = lambda _: True

    @cached_property
    def bits(self) -> int:
        """The flags that it refuses; 0 if it judges by anything else."""
        return self.flag.value if isinstance(self, NodeFlagRule) else 0

    @abstractmethod
    def admits(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Mask: ...

    @abstractmethod
    def describe(self, fleet: IndexedFleet, row: int, shard: ShardDemand) -> Shortfall: ...

    def asked(self, shard: ShardDemand) -> object:
        """What it reads of the shard. Two shards that are equal in this get the same answers."""
        return shard

    def closeness(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Numbers | int:
        """The refused node for which this is greatest is the example."""
        return 0


@dataclass(frozen=True, kw_only=True)
class DeviceRule(ABC):
    """A rule that admits or refuses each device. A node passes while enough of them pass this and all before it."""

    cause: Cause
    reads: Reads = Reads.ANYTHING
    applies: Callable[[ShardDemand, DeviceDemand], object] = lambda *_: True
    only_with: int = 0
    """Flags. It refuses no device without one of them that an earlier rule does not."""

    @cached_property
    def bits(self) -> int:
        """The flags that it refuses; 0 if it judges by anything else."""
        return self.flag.value if isinstance(self, DeviceFlagRule) else 0

    def reads_for(self, request: DeviceDemand) -> Reads:
        return self.reads

    @abstractmethod
    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask: ...

    @abstractmethod
    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        """`slot` is a device that it refused; None if the node simply has too few."""

    def closeness(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Numbers | int:
        return 0


@dataclass(frozen=True, kw_only=True)
class NodeFlagRule(NodeRule):
    """Refuses a node that has a flag. The planner skips it where none has."""

    reads: Reads = Reads.STATE
    flag: NodeFlag
    text: Callable[[IndexedFleet, NodeFacts], str]

    def admits(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Mask:
        admitted: Mask = fleet.columns.node_flags[rows] & self.flag.value == 0
        return admitted

    def describe(self, fleet: IndexedFleet, row: int, shard: ShardDemand) -> Shortfall:
        node = fleet.nodes[row]
        return Shortfall(node.name, f"node {node.name} {self.text(fleet, node)}")


@dataclass(frozen=True, kw_only=True)
class DeviceFlagRule(DeviceRule):
    """Refuses a device that has a flag. The planner skips it where none has."""

    reads: Reads = Reads.STATE
    flag: DeviceFlag
    text: Callable[[IndexedFleet, DeviceFacts], str]

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        admitted: Mask = fleet.columns.device_flags[rows] & self.flag.value == 0
        return admitted

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        devices = fleet.nodes[row].devices
        if slot is None or slot >= len(devices):
            return Shortfall(fleet.nodes[row].name, "")
        return Shortfall(devices[slot].uuid, f"{devices[slot].uuid} {self.text(fleet, devices[slot])}")


@dataclass(frozen=True, kw_only=True)
class NodeAmountRule(NodeRule):
    """Refuses a node that has less of something than the shard needs."""

    reads: Reads = Reads.STATE
    column: str  # One of STATE_COLUMNS.
    need: Callable[[ShardDemand], int]
    unit: str
    what: str

    def closeness(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Numbers:
        have: Numbers = getattr(fleet.columns, self.column)[rows]
        return have

    def admits(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Mask:
        return self.closeness(fleet, rows, shard) >= self.need(shard)

    def describe(self, fleet: IndexedFleet, row: int, shard: ShardDemand) -> Shortfall:
        name, need = fleet.nodes[row].name, self.need(shard)
        have = int(getattr(fleet.columns, self.column)[row])
        message = f"node {name} has {have} {self.unit} of {self.what}, and the job needs {need}"
        return Shortfall(name, message, need, have, self.unit)


@dataclass(frozen=True, kw_only=True)
class DeviceAmountRule(DeviceRule):
    """Refuses a device that has less of something than the request needs of a card of its size."""

    reads: Reads = Reads.STATE
    column: str  # One of STATE_COLUMNS.
    need: Callable[[DeviceDemand, Numbers], Numbers | int]
    unit: str
    what: str
    remark: Callable[[DeviceFacts], str] = lambda _: ""

    def closeness(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Numbers:
        spare: Numbers = getattr(fleet.columns, self.column)[rows] - self.need(request, fleet.columns.memory_mib[rows])
        return spare

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        columns = fleet.columns
        admitted: Mask = getattr(columns, self.column)[rows] >= self.need(request, columns.memory_mib[rows])
        return admitted

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        device, have = fleet.nodes[row].devices[slot], int(getattr(fleet.columns, self.column)[row, slot])
        need = have - int(self.closeness(fleet, slice(row, row + 1), request)[0, slot])
        if self.unit == "MiB" and device.memory_mib is None:
            message = f"the memory of {device.uuid} is unknown, and the job needs {need} MiB"
            return Shortfall(device.uuid, message, need, None, self.unit)
        message = f"{device.uuid} has {have} {self.unit} of {self.what}{self.remark(device)}, and the job needs {need}"
        return Shortfall(device.uuid, message, need, have, self.unit)
