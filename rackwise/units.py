"""Private. Amounts as people type them: `20kW`, `40 GiB`, `1,5 kW`, `10%`, `2h`."""

import re
from collections.abc import Mapping
from fractions import Fraction
from math import ceil

from rackwise.limits import MAX_DURATION_SECONDS

Units = Mapping[str, Fraction | int]

COUNT: Units = {"": 1}
PERCENT: Units = {"": 1, "%": 1}
WATTS: Units = {"": 1, "w": 1, "kw": 1000, "mw": 10**6}
MIB: Units = {
    "": 1,
    "mib": 1,
    "mi": 1,
    "gib": 1 << 10,
    "gi": 1 << 10,
    "tib": 1 << 20,
    "ti": 1 << 20,
    **{unit: Fraction(10**power, 1 << 20) for unit, power in (("mb", 6), ("gb", 9), ("tb", 12))},
}
MILLI_CORES: Units = {"": 1000, "m": 1}
MILLI_GPUS: Units = {"": 1000, "m": 1, "%": 10}
MILLISECONDS: Units = {"": 1, "ms": 1, "s": 1000, "m": 60_000}
SECONDS: Units = {"": 1, "ms": Fraction(1, 1000), "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604_800}

_AMOUNT = re.compile(r"([+-]?[0-9][0-9.,_ \u00a0\u202f']*?|[+-]?[.,][0-9]+) *([A-Za-z%]*)")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,_ \u00a0\u202f'])[0-9]{3}(\1[0-9]{3})*")
_DECIMAL = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+")
_DURATION_PART = r"[0-9]+ ?[a-z]+ ?"
_SPELLINGS = {"w": "W", "kw": "kW", "mw": "MW"} | {
    unit.lower(): unit for size in "MGT" for unit in (f"{size}iB", f"{size}i", f"{size}B")
}
_LONGEST = 40


def parse_amount(text: str, units: Units, *, comma_may_be_decimal: bool = False) -> Fraction:
    """Raises ValueError, whose message follows the name of what was being read."""
    match = _AMOUNT.fullmatch(text.strip()) if len(text) <= _LONGEST else None
    if match is None:
        raise ValueError(f"is {text[:_LONGEST]!r}, which is not a number")
    number, unit = match[1].strip(), match[2].lower()
    if unit not in units:
        known = ", ".join(_SPELLINGS.get(each, each) for each in units if each)
        raise ValueError(f"is {text!r}, but " + (f"its unit must be one of {known}" if known else "takes no unit"))
    if match[2] == "mW":
        raise ValueError(f"is {text!r}, which means milliwatts; write MW for megawatts")
    if grouped := _GROUPED.fullmatch(number):
        separator, single = grouped[1], grouped[2] is None
        # "1.500" is 1500 in one country and 1.5 in another.
        if single and (separator == "." or (separator == "," and (comma_may_be_decimal or units[unit] != 1))):
            raise ValueError(f"is {text!r}, which could be read in two ways; leave out the separator or a zero")
        number = number.replace(separator, "")
    if not _DECIMAL.fullmatch(number):
        raise ValueError(f"is {text!r}, which is not a number")
    amount = Fraction(number.replace(",", ".")) * units[unit]
    if amount < 0:
        raise ValueError(f"is {text.strip()}, but cannot be negative")
    return amount


def parse_whole(text: str, units: Units, *, comma_may_be_decimal: bool = False) -> int:
    amount = parse_amount(text, units, comma_may_be_decimal=comma_may_be_decimal)
    # Decimal gigabytes are never a whole number of MiB. But a bare 0.5 or 22.5 was not meant as MiB.
    if amount.denominator != 1 and not (units is MIB and text.strip()[-1].isalpha()):
        raise ValueError(f"is {text.strip()}, which is finer than can be counted; round it")
    return ceil(amount)


def parse_duration(text: str) -> Fraction:
    """In seconds. It may have several parts, as 1h30m has."""
    parts = re.findall(_DURATION_PART, text) if len(text) <= _LONGEST else []
    return sum(
        (parse_amount(part, SECONDS) for part in (parts if "".join(parts) == text != "" else [text])), Fraction()
    )


def parse_seconds(text: str, most_seconds: int = MAX_DURATION_SECONDS) -> float:
    seconds = parse_duration(text)
    if seconds > most_seconds:
        raise ValueError(f"is {text}; the limit is {format_duration(most_seconds)}")
    if seconds and seconds * 1000 < 1:
        raise ValueError(f"is {text}, which is less than 1 ms")
    return float(seconds)


def parse_ratio(text: str) -> float:
    ratio = parse_amount(text, {"": 1, "%": Fraction(1, 100)}, comma_may_be_decimal=True)
    if ratio > 1:
        raise ValueError(f"is {text.strip()}, but must be from 0 to 1, or a percentage such as 80%")
    return float(ratio)


def format_gpus(gpu_milli: int) -> str:
    return f"{gpu_milli / 1000:.10g}"


def format_seconds(seconds: float) -> str:
    unit = next((unit for unit in "hm" if seconds >= 2 * SECONDS[unit]), "s")
    return f"{seconds / float(SECONDS[unit]):.{int(unit != 's')}f}{unit}"


def format_duration(seconds: float) -> str:
    """Exactly, as it would be typed."""
    unit = next((unit for unit in "dhm" if seconds and not seconds % SECONDS[unit]), "s")
    return f"{seconds / float(SECONDS[unit]):.15g}{unit}"


def format_watts(watts: int) -> str:
    return f"{watts} W" if abs(watts) < 10_000 else f"{watts / 1000:.1f} kW"


def format_mib(mib: int) -> str:
    if mib < 10 << 10:
        return f"{mib} MiB"
    return f"{mib / 1024:.1f} GiB" if mib < 10 << 20 else f"{mib / 1024**2:.1f} TiB"
