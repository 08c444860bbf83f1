"""What one node counts for: the greater of booked and measured for each card, and then for the host.

A card that shares power counts for its floor whatever it draws, since all above that can be taken back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rackwise.facts.watts import UNKNOWN_GPU_WATTS
from rackwise_scheduler.planner.model.decision import DeviceShare, PowerBasis
from rackwise_scheduler.planner.model.facts import DeviceFacts, NodeFacts
from rackwise_scheduler.planner.model.usage import Usage

_FIXED = PowerBasis.DECLARED, PowerBasis.CAPPED  # The others follow the card's limit.


@dataclass(frozen=True, slots=True)
class Reading:
    """A meter's last reading."""

    watts: int
    taken_at_ns: int
    silent: bool = False


@dataclass(frozen=True, slots=True)
class PowerRates:
    """The operator's figures for counting watts where the hardware gives none."""

    default_gpu_watts: int | None = None  # The operator's figure for a card of unknown draw; 0 lets it pass.
    core_milliwatts: int = 0
    ramp_ns: int = 60 * 10**9

    def limit_watts(self, device: DeviceFacts) -> int | None:
        if device.power_limit_watts:
            return device.power_limit_watts
        return UNKNOWN_GPU_WATTS if self.default_gpu_watts is None else self.default_gpu_watts or None

    def basis(self, device: DeviceFacts) -> PowerBasis:
        """Of a card that is booked at its limit."""
        if device.power_limit_watts or self.default_gpu_watts:
            return PowerBasis.DERIVED
        return PowerBasis.ASSUMED if self.default_gpu_watts is None else PowerBasis.UNKNOWN

    def core_watts(self, cpu_milli: int) -> int:
        return -(-cpu_milli * self.core_milliwatts // 1_000_000)


@dataclass(frozen=True, slots=True)
class Draw:
    """Counts a node's watts from a set of bookings and readings."""

    usage: Usage
    rates: PowerRates
    gpu_readings: dict[str, Reading]
    host_readings: dict[str, Reading]
    ramping: bool = True
    """Count a new grant on top of readings that may not show it yet. That is right for admitting more work, but it
    counts a job twice while it ramps up, so it is no ground for an alarm."""
    estimating: bool = True
    """Count a host's own draw where that is only an estimate."""
    stuck_watts: dict[str, int] = field(default_factory=dict)
    """By card that shares power, a limit that cannot be taken back now."""

    def of_node(self, node: NodeFacts) -> int:
        return self.with_host_meter(node, self.without_host_meter(node))

    def with_host_meter(self, node: NodeFacts, watts: int) -> int:
        reading = self.host_readings.get(node.name)
        is_read = reading and not (node.retired and node.name not in self.usage.hosts)
        return max(watts, reading.watts + self.on_top_of(node, reading)) if reading and is_read else watts

    def without_host_meter(self, node: NodeFacts) -> int:
        shares, host = self.usage.shares, self.usage.hosts.get(node.name)
        is_off = node.retired and host is None  # A retired host still runs the jobs that it has.
        is_left_out = is_off or (node.idle_watts_estimated and not self.estimating)
        watts = (host.host_watts if host else 0) + (0 if is_left_out else node.idle_watts)
        if self.gpu_readings:
            for device in node.devices:
                if device.uuid in shares or not is_off:
                    watts += self.of_card(device)
        else:
            for device in node.devices:
                held = shares.get(device.uuid, ())
                if held or ((device.foreign_processes or device.floor_watts) and not is_off):
                    watts += self.booked(device, held)
        return watts

    def of_card(self, device: DeviceFacts) -> int:
        shares = self.usage.shares.get(device.uuid, ())
        booked = self.booked(device, shares)
        if (reading := self.gpu_readings.get(device.uuid)) is None or shares_power(device, shares):
            return booked
        measured = reading.watts
        if self._is_new(shares, reading):
            # On top of the reading, but a card cannot be driven past its limit.
            measured = max(measured, min(measured + booked, device.power_limit_watts or measured + booked))
        return max(booked, measured)

    def on_top_of(self, node: NodeFacts, reading: Reading) -> int:
        """What was booked on the node too lately for this reading to show it.

        A card that shares power adds its floor in place of its own reading, so the sum can be negative.
        """
        if not self.ramping:
            return 0
        watts, since_ns = 0, reading.taken_at_ns - self.rates.ramp_ns
        if host := self.usage.hosts.get(node.name):
            watts = sum(placement.host_watts for placement in host.placements if placement.granted_at_ns > since_ns)
        for device in node.devices:
            shares = self.usage.shares.get(device.uuid, ())
            if shares_power(device, shares) and (own := self.gpu_readings.get(device.uuid)) and not own.silent:
                watts += self.booked(device, shares) - own.watts
            elif self._is_new(shares, reading):
                watts += self.booked(device, shares)
        return watts

    def booked(self, device: DeviceFacts, shares: Sequence[DeviceShare]) -> int:
        if shares_power(device, shares):
            return max(floor_of(device, shares), self.stuck_watts.get(device.uuid, 0))
        limit_watts = self.rates.limit_watts(device) or 0
        # A foreign process can drive a card to its limit too.
        watts = limit_watts if device.foreign_processes else 0
        for share in shares:
            if share.power_watts and share.power_watts > watts:
                watts = share.power_watts
            if limit_watts > watts and share.power_basis not in _FIXED:
                watts = limit_watts
        return watts

    def _is_new(self, shares: Sequence[DeviceShare], reading: Reading) -> bool:
        """A shared card's watts are booked by its first job."""
        since_ns = reading.taken_at_ns - self.rates.ramp_ns
        return self.ramping and bool(shares) and all(share.granted_at_ns > since_ns for share in shares)


def shares_power(device: DeviceFacts, shares: Sequence[DeviceShare]) -> bool:
    """A job that was admitted at its floor goes on sharing when its budget stops, since the rest may not be there."""
    if device.floor_watts:
        return True
    return bool(shares and shares[0].power_basis is PowerBasis.SHARED and device.least_power_watts)


def floor_of(device: DeviceFacts, shares: Sequence[DeviceShare]) -> int:
    """For a card that shares power: what it can always get back."""
    if not (shares or device.foreign_processes):
        return 0 if device.retired else device.within_range(0)
    watts = device.floor_watts if device.foreign_processes else 0
    for share in shares:
        wanted = share.own_floor_watts or device.floor_watts or share.power_watts or 0
        watts = max(watts, min(wanted, share.cap_watts or wanted))
    return device.within_range(watts)
