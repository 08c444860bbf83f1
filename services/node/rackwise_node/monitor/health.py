"""Pure rules: what a device's readings say about its health."""

import secrets
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

from rackwise_node.backends.facts import Recovery, Sample, Throttle

# The job's own fault, such as a bad address: the card is fine.
APPLICATION_XIDS = frozenset({13, 31, 43, 45})
HARDWARE_XIDS = frozenset({46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158})
_CLEAN_UP_XID = 45  # Follows any kill of a process that is at work.
_RECOVERY_XID = 154  # Only says that the recovery action has changed.
_NARROW_SAMPLES = 3

_THROTTLE_WORDS = {
    Throttle.HARDWARE_SLOWDOWN: "the hardware has slowed itself down",
    Throttle.THERMAL: "it is throttled for heat",
}


class Condition(Enum):
    HEALTHY = auto()
    UNHEALTHY = auto()
    UNKNOWN = auto()
    QUARANTINED = auto()


class CheckDue(StrEnum):
    """Why a card is to get an active check."""

    NEW = auto()
    ERROR = auto()
    CLEARED = auto()
    REQUESTED = auto()
    REPAIRED = auto()


@dataclass(frozen=True, slots=True)
class HealthPolicy:
    max_temperature_celsius: int = 95
    max_utilization_percent: int | None = None
    good_samples: int = 3
    quarantine_xids: frozenset[int] = frozenset()  # Besides HARDWARE_XIDS.
    check_when: frozenset[str] = frozenset()
    allows_unwatched: bool = False


@dataclass(frozen=True, slots=True)
class FaultRecord:
    """What must outlast a restart."""

    fault_id: str = ""  # Empty unless the device is quarantined.
    reason: str = ""
    known_ecc_errors: int = 0  # Uncorrected errors that have already caused a quarantine.
    pcie_lanes: int = 0  # The most that it has had in this host.
    check_due: CheckDue | None = None
    seen_in_boot: str = ""  # The last boot in which the host listed it while it was quarantined.


@dataclass(frozen=True, slots=True)
class Status:
    condition: Condition
    reason: str
    fault_id: str = ""


_LATER = "; later, "
_UNMONITORED = Status(Condition.HEALTHY, "it is detected, but its backend takes no readings")
_NOT_READ = Status(Condition.UNKNOWN, "it has not been read yet")
_JUST_CLEARED = Status(Condition.UNKNOWN, "its quarantine was cleared, and it has not been read since")


class DeviceHealth:
    """A reason stays as it was first given while its condition lasts, since each new one is written to inventory."""

    def __init__(self, policy: HealthPolicy, record: FaultRecord) -> None:
        self.record = record
        self._policy = policy
        self._passing = _NOT_READ
        self._samples_to_go = 1
        self._xid_warning = ""
        self._link_recoveries: int | None = None
        self._narrow_samples = 0

    @property
    def status(self) -> Status:
        if self.record.fault_id:
            return Status(Condition.QUARANTINED, self.record.reason, self.record.fault_id)
        return self._passing

    def observe(self, sample: Sample) -> None:
        self._find_lasting_faults(sample)
        if sample.xids and sample == Sample(xids=sample.xids):
            self.blind(f"the driver gave only XID {sample.xids[0]}")
            return
        if sample.unwatched and not self._policy.allows_unwatched:
            self._set_back(Condition.UNKNOWN, sample.unwatched)
            return
        if trouble := self._link_trouble(sample) or self._passing_fault(sample):
            self._set_back(Condition.UNHEALTHY, trouble)
            return
        self._samples_to_go = max(self._samples_to_go - 1, 0)
        if not self._samples_to_go:
            self._passing = Status(Condition.HEALTHY, self._warning(sample))

    def blind(self, cause: str) -> None:
        self._set_back(Condition.UNKNOWN, f"it cannot be read: {cause}")

    def unmonitored(self, unwatched: str = "") -> None:
        """`unwatched` says why, of a card whose faults ought to be watched."""
        is_unknown = unwatched and not self._policy.allows_unwatched
        self._passing = Status(Condition.UNKNOWN, unwatched) if is_unknown else _UNMONITORED

    def quarantine(self, reason: str, fault_id: str = "") -> None:
        if not self.record.fault_id:
            self.record = replace(self.record, fault_id=fault_id or secrets.token_hex(8), reason=reason)

    def clear(self, fault_id: str) -> bool:
        """For an operator, who thereby accepts its PCIe link as it is. The next sample decides what it is now."""
        if not fault_id or fault_id != self.record.fault_id:
            return False
        self._end_fault(CheckDue.CLEARED if CheckDue.CLEARED in self._policy.check_when else None)
        self.record, self._narrow_samples = replace(self.record, pcie_lanes=0), 0
        return True

    def note_repair(self) -> None:
        self._end_fault(CheckDue.REPAIRED)
        self._xid_warning = ""

    def _end_fault(self, check_due: CheckDue | None) -> None:
        self.record = replace(self.record, fault_id="", reason="", check_due=check_due)
        self._passing = _JUST_CLEARED
        self._samples_to_go = 1

    def _note_error(self) -> None:
        if self.record.check_due is None and CheckDue.ERROR in self._policy.check_when:
            self.record = replace(self.record, check_due=CheckDue.ERROR)

    def _strike(self, reason: str) -> None:
        """Each event is a fault of its own, or a clear that is on its way here would end it with the earlier one."""
        first = self.record.reason.partition(_LATER)[0]
        reason = reason if first in ("", reason) else f"{first}{_LATER}{reason}"
        self.record = replace(self.record, fault_id=secrets.token_hex(8), reason=reason)

    def _set_back(self, condition: Condition, reason: str) -> None:
        if self._passing.condition is not condition or self._passing in (_NOT_READ, _JUST_CLEARED):
            self._passing = Status(condition, reason)
        self._samples_to_go = self._policy.good_samples

    def _find_lasting_faults(self, sample: Sample) -> None:
        for xid in sample.xids:
            if xid in HARDWARE_XIDS or xid in self._policy.quarantine_xids:
                self._strike(f"the driver raised XID {xid}")
            elif xid == _RECOVERY_XID:
                if sample.recovery is None:
                    self.quarantine(f"the driver raised XID {xid}, and does not say which recovery it wants")
            elif xid != _CLEAN_UP_XID:
                self._note_error()
                if xid not in APPLICATION_XIDS:
                    self._xid_warning = self._xid_warning or f"the driver raised XID {xid}"
        if sample.recovery in (Recovery.RESET, Recovery.REBOOT):
            self.quarantine(f"the driver asks for a {sample.recovery.name.lower()}")
        self._judge_width(sample.pcie_lanes)
        if sample.fault:
            self.quarantine(sample.fault)
        if sample.row_remap_failed:
            self.quarantine("a memory row could not be remapped")
        errors = sample.uncorrected_ecc_errors
        if errors is not None and errors != self.record.known_ecc_errors:
            # The count only falls when the driver starts afresh, and then all that it shows is new.
            if errors:
                self._strike(f"it has uncorrected ECC errors ({errors} since the driver loaded)")
            self.record = replace(self.record, known_ecc_errors=errors)

    def _judge_width(self, lanes: int | None) -> None:
        """Against what the card has had, since many a slot has fewer lanes than the card could use."""
        if lanes is None:
            return
        if lanes > self.record.pcie_lanes:
            self.record = replace(self.record, pcie_lanes=lanes)
        self._narrow_samples = self._narrow_samples + 1 if lanes < self.record.pcie_lanes else 0
        if self._narrow_samples >= _NARROW_SAMPLES:
            self.quarantine(f"its PCIe link has dropped from {self.record.pcie_lanes} lanes to {lanes}")

    def _link_trouble(self, sample: Sample) -> str:
        before, self._link_recoveries = self._link_recoveries, sample.link_recoveries
        if before is None or (sample.link_recoveries or 0) <= before:
            return ""
        self._note_error()
        return "an NVLink had errors, and had to be retrained"

    def _passing_fault(self, sample: Sample) -> str:
        policy = self._policy
        if sample.trouble:
            return sample.trouble
        if sample.recovery is Recovery.WAIT:
            return "the driver waits for its peers to recover"
        if (sample.temperature_celsius or 0) > policy.max_temperature_celsius:
            return f"it reached {sample.temperature_celsius} °C, and the limit is {policy.max_temperature_celsius} °C"
        if (sample.utilization_percent or 0) > (policy.max_utilization_percent or 100):
            return f"it was {sample.utilization_percent}% busy, and the limit is {policy.max_utilization_percent}%"
        return next((words for throttle, words in _THROTTLE_WORDS.items() if throttle in sample.throttles), "")

    def _warning(self, sample: Sample) -> str:
        lanes, most_lanes = self.record.pcie_lanes, sample.most_pcie_lanes or 0
        warnings = (
            f"its PCIe link has {lanes} of {most_lanes} lanes" if 0 < lanes < most_lanes else "",
            sample.unwatched,
            self._xid_warning,
            "it has had corrected ECC errors" if sample.corrected_ecc_errors else "",
            "a memory row will be remapped at its next reset" if sample.row_remap_pending else "",
        )
        return "; ".join(filter(None, warnings))
