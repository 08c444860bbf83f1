"""Pure: the watts in a Redfish resource, or the links that lead to them.

No error repeats text from the resource, since a server could echo a credential into it.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, fsum

from rackwise.limits import MAX_CAP_WATTS

_WATTS_IN = {"W": 1, "kW": 1000, "Watts": 1}
# A PDU links to Metrics. A chassis links to EnvironmentMetrics, to the deprecated Power, or to both.
_LINKS = ("Metrics", "EnvironmentMetrics", "Power")
# Firmware may fill in 0 for a sensor in one of these states.
_NOT_MEASURING = ("Absent", "Disabled", "UnavailableOffline")

_Object = Mapping[str, object]


class MeterError(Exception):
    """A meter gave no reading. The message is the cause, and is safe to log and show."""


@dataclass(frozen=True, slots=True)
class Payload:
    watts: int | None = None
    """Rounded up. None if the reading is null, or is behind the links."""
    links: tuple[str, ...] = ()
    """Where to look instead, best first."""


def read_payload(body: bytes) -> Payload:
    try:
        resource = json.loads(body)
    except (ValueError, RecursionError):
        raise MeterError("the answer is not JSON") from None
    resource = _object("the answer", resource)
    if "PowerWatts" in resource or "PolyPhasePowerWatts" in resource:
        total = _excerpt("PowerWatts", resource.get("PowerWatts"))
        return _rounded(_sum_of_phases(resource.get("PolyPhasePowerWatts")) if total is None else total)
    if "PowerControl" in resource:
        return _rounded(_power_control(resource["PowerControl"]))
    if "Reading" in resource:
        return _rounded(_sensor(resource))
    if "Members" in resource:
        members = resource["Members"]
        if not isinstance(members, list) or len(members) != 1 or "Members@odata.nextLink" in resource:
            raise MeterError("the resource is a collection without exactly one member; give one member's URL")
        return Payload(links=(_link("Members[0]", members[0]),))
    if links := tuple(_link(name, resource[name]) for name in _LINKS if resource.get(name) is not None):
        return Payload(links=links)
    raise MeterError("the resource has no power reading, and no link to one")


def _rounded(watts: float | None) -> Payload:
    # Rounding first keeps 1.1 kW, which is 1100.0000000000002 as a float, from becoming 1101 W.
    return Payload(None if watts is None else ceil(round(watts, 6)))


def _excerpt(name: str, excerpt: object) -> float | None:
    return None if excerpt is None else _number(f"{name}.Reading", _object(name, excerpt).get("Reading"))


def _sum_of_phases(phases: object) -> float | None:
    """Loads between two lines and loads to neutral are different loads, so all of them add up."""
    if phases is None:
        return None
    lines = [line for name, line in _object("PolyPhasePowerWatts", phases).items() if name.startswith("Line")]
    readings = [_excerpt("PolyPhasePowerWatts", line) for line in lines]
    known = [reading for reading in readings if reading is not None]
    # A sum that lacks a phase would look like headroom.
    return _number("PolyPhasePowerWatts", fsum(known)) if known and len(known) == len(readings) else None


def _power_control(controls: object) -> float | None:
    if controls is None or controls == []:
        return None
    if not isinstance(controls, list):
        raise MeterError("PowerControl is not a list")
    # Later entries are parts of the chassis, such as its processors.
    whole = _object("PowerControl[0]", controls[0])
    return _number("PowerConsumedWatts", whole.get("PowerConsumedWatts")) if _is_measuring(whole) else None


def _sensor(sensor: _Object) -> float | None:
    kind, units = sensor.get("ReadingType"), sensor.get("ReadingUnits")
    if kind not in (None, "Power"):
        raise MeterError("the sensor's ReadingType is not Power")
    if units is None and kind == "Power":
        units = "W"
    if not isinstance(units, str) or units not in _WATTS_IN:
        raise MeterError("the sensor's ReadingUnits is neither W nor kW")
    reading = _number("Reading", sensor["Reading"]) if _is_measuring(sensor) else None
    return None if reading is None else _number("Reading", reading * _WATTS_IN[units])


def _is_measuring(resource: _Object) -> bool:
    status = resource.get("Status")
    return not isinstance(status, dict) or status.get("State") not in _NOT_MEASURING


def _number(name: str, value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise MeterError(f"{name} is not a number")
    if value < 0:
        raise MeterError(f"{name} is negative")
    if value > MAX_CAP_WATTS:
        raise MeterError(f"{name} is over the limit of {MAX_CAP_WATTS} W")
    return value


def _link(name: str, link: object) -> str:
    target = _object(name, link).get("@odata.id")
    if not isinstance(target, str) or not target:
        raise MeterError(f"{name} has no @odata.id")
    return target


def _object(name: str, value: object) -> _Object:
    if not isinstance(value, dict):
        raise MeterError(f"{name} is not a JSON object")
    return value
