"""The fleet as numpy arrays: one row for each node, and in the wide ones, one slot for each of its devices."""

from dataclasses import dataclass, fields
from enum import IntEnum
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np

from rackwise_scheduler.planner.model.arrays import Numbers

T = TypeVar("T")
"""A group of columns is declared once, and holds either whole columns or one device's values."""

SLOTS_WITH_A_BIT = 64  # A node can have more, since its missing and retired devices keep theirs.


class NodeFlag(IntEnum):
    """What is true of a node. A rule refuses the nodes that have its flag."""

    ABSENT = 1 << 0
    SILENT = 1 << 1
    OFFLINE = 1 << 2
    OBSERVE_ONLY = 1 << 3
    IN_DOMAIN = 1 << 4
    ON_HOLD = 1 << 5
    UNPOWERED = 1 << 6
    IN_REPAIR = 1 << 7
    RDMA_DOWN = 1 << 8


class DeviceFlag(IntEnum):
    """What is true of a device. A rule refuses the devices that have its flag."""

    ABSENT = 1 << 0
    UNHEALTHY = 1 << 1
    OFFLINE = 1 << 2
    STUCK_IN_MIG = 1 << 3
    NO_MPS = 1 << 4
    HELD = 1 << 5
    HELD_FOR_OTHER_POOL = 1 << 6
    CLIENTS_FULL = 1 << 7
    FOREIGN_USE = 1 << 8
    NOT_A_GPU = 1 << 9
    SIMULATED = 1 << 10
    NO_TIME_SLICING = 1 << 11
    MIG_UNAVAILABLE = 1 << 12
    PARTITIONED = 1 << 13
    NOT_PARTITIONED = 1 << 14
    FOREIGN_USE_ANYWHERE = 1 << 15  # And not only in MIG instances that are known.
    # It is held in some other mode than this one.
    NOT_IN_MPS = 1 << 16
    NOT_IN_TIME_SLICES = 1 << 17
    NOT_IN_TURNS = 1 << 18
    NOT_IN_MIG = 1 << 19
    NO_SWAPPING = 1 << 20
    WITHHELD = 1 << 21  # It has strayed from a restricted pool.
    DISPLAY_CHIP = 1 << 22
    NO_SPILL = 1 << 23


@dataclass
class HostState(Generic[T]):
    """The columns that have one value for each node."""

    node_flags: T
    cpu_milli: T
    free_cpu_milli: T
    host_memory_mib: T
    free_host_memory_mib: T
    free_gpu_milli: T
    node_pool_code: T
    drain_at_ns: T  # When its next planned drain begins; 0 without one.


@dataclass
class CardUse(Generic[T]):
    """The columns of a device that a booking changes."""

    device_flags: T
    unbooked_memory_mib: T
    free_memory_mib: T  # Unbooked, less foreign use.
    free_compute_milli: T
    free_time_ms: T
    room_milli: T  # The part of it that new work could use; 1000 only if it could be had whole.
    tenant_code: T
    layout_code: T  # In the MIG index; 0 without MIG.
    added_watts: T  # What a grant adds: 0 for a card that already counts.
    least_watts: T  # The same, under the lowest cap that can be set.
    booked_watts: T  # What it counts for now, readings aside.


@dataclass
class CardHardware(Generic[T]):
    """The columns of a device that only its node's report changes."""

    model_code: T
    kind_code: T  # For its vendor, model, memory and MIG geometry together.
    runtimes_code: T
    memory_mib: T  # 0 where it is unknown.
    empty_layout_code: T
    limit_watts: T  # 0 for a card that is missing or retired.
    floor_watts: T  # Its budget's; 0 unless it shares power.


@dataclass
class CardStanding(Generic[T]):
    """The columns of a device that operators and attestation change."""

    pool_code: T
    trust_tier: T  # 0 without a fresh pass.


_OF_HOSTS, _USE, _HARDWARE, _STANDING = (
    [each.name for each in fields(group)] for group in (HostState, CardUse, CardHardware, CardStanding)
)
_OF_CARDS = _USE + _HARDWARE + _STANDING
_values_of_use, _values_of_hardware = attrgetter(*_USE), attrgetter(*_HARDWARE)
STATE_COLUMNS = frozenset(_OF_HOSTS + _OF_CARDS)
"""Nodes that are equal in all of these are in the same state."""


class Columns(HostState[Numbers], CardUse[Numbers], CardHardware[Numbers], CardStanding[Numbers]):
    """All the fleet's columns. Those of a node's state are views of two blocks, so that one step reads them all."""

    def __init__(self, rows: int, slots: int) -> None:
        self.of_hosts: Numbers = np.zeros((len(_OF_HOSTS), rows), np.int64)
        self.of_cards: Numbers = np.zeros((len(_OF_CARDS), rows, slots), np.int64)
        for name, column in zip(_OF_HOSTS + _OF_CARDS, (*self.of_hosts, *self.of_cards), strict=True):
            setattr(self, name, column)
        self._use, self._hardware, _ = np.split(self.of_cards, [len(_USE), len(_USE + _HARDWARE)])

        # These are no part of a node's state, since hardly two nodes would share one.
        self.judged_at_ns: Numbers = np.zeros((rows, slots), np.int64)
        self.measured_watts: Numbers = np.zeros((rows, slots), np.int64)  # Its reading, where that counts.
        self.unmetered_watts: Numbers = np.zeros(rows, np.int64)  # The node's draw, but for its host's reading.
        self.host_meter_leads: Numbers = np.zeros(rows, np.int64)  # 1 where the node's draw is its host's reading.

        self.node_flags[:], self.device_flags[:] = NodeFlag.ABSENT, DeviceFlag.ABSENT
        self.slot_numbers: Numbers = np.arange(slots)
        bits = [1 << slot if slot < SLOTS_WITH_A_BIT else 0 for slot in range(slots)]
        self.slot_bits = np.array(bits, np.min_scalar_type(sum(bits)))

    def set_use(self, row: int, slot: int, use: CardUse[int]) -> None:
        self._use[:, row, slot] = _values_of_use(use)

    def set_hardware(self, row: int, slots: slice, hardware: CardHardware[int]) -> None:
        self._hardware[:, row, slots].T[:] = _values_of_hardware(hardware)

    def grown(self, rows: int, slots: int) -> "Columns":
        """Itself if it is large enough, or else a larger copy."""
        have_rows, have_slots = self.device_flags.shape
        if rows <= have_rows and slots <= have_slots:
            return self
        return self._copy(have_rows if rows <= have_rows else rows + rows // 2, max(slots, have_slots))

    def fork(self) -> "Columns":
        return self._copy(*self.device_flags.shape)

    def _copy(self, rows: int, slots: int) -> "Columns":
        copy = Columns(rows, slots)
        for name in ("of_hosts", "of_cards", "judged_at_ns", "measured_watts", "unmetered_watts", "host_meter_leads"):
            column = getattr(self, name)
            getattr(copy, name)[tuple(slice(size) for size in column.shape)] = column
        return copy
