"""Reads NetBox's power feeds from a CSV, with either its import columns or the display names of an export."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rackwise import units
from rackwise.facts.names import quoted
from rackwise.limits import MAX_BUDGETS, MAX_CAP_WATTS
from rackwise_cli.files.table import Row, read_table
from rackwise_cli.files.text import file_error
from rackwise_facility.netbox import Feed

# Each feed can make two budgets: its own and its rack's.
MAX_FEEDS = MAX_BUDGETS // 2
DEFAULT_UTILIZATION_PERCENT = 80
# NetBox keeps volts and amps as small integers.
_MAX_VOLTS_OR_AMPS = 32_767

_REQUIRED = ("name", "power_panel", "status", "type")
_UTILIZATION = ("max_utilization", "max_utilisation", "max_utilization_(%)")
_AVAILABLE = ("available_power_(va)", "available_power")
_RATING = ("voltage", "amperage", "phase")
_STATUSES = {name: name for name in ("active", "offline", "planned", "failed")}
_TYPES = {name: name for name in ("primary", "redundant")}
_PHASES = {"single-phase": "single", "1-phase": "single", "three-phase": "three", "3-phase": "three"}
# NetBox's figure for the square root of 3, so that the result equals what it shows.
_THREE_PHASE_FACTOR = 1.732


@dataclass(frozen=True, slots=True)
class FeedFile:
    """The power feeds in a CSV from NetBox, and the warnings about its rows."""

    feeds: list[Feed]
    warnings: list[str]


def read_feed_file(path: Path, *, site: str | None = None, utilization_percent: int | None = None) -> FeedFile:
    """`site` and `utilization_percent` are for the rows that have none."""
    feeds: dict[tuple[str, str, str], Feed] = {}
    power = _PowerColumns(utilization_percent)
    for row in read_table(path, _REQUIRED):
        if len(feeds) == MAX_FEEDS:
            raise row.error(f"is past the limit of {MAX_FEEDS} feeds; import one site at a time")
        feed = _read_feed(row, site, power)
        first = feeds.setdefault((feed.site, feed.panel, feed.name), feed)
        if first is not feed:
            raise row.error(f"{quoted(feed.panel)} already has the feed {quoted(feed.name)}, on line {first.line}")
    if not feeds:
        raise file_error(path, None, "has no feeds")
    warnings = power.warnings()
    if site and (other := next((feed for feed in feeds.values() if feed.site.casefold() != site.casefold()), None)):
        warnings.append(f"--site is only for rows without a site; line {other.line} stays in {quoted(other.site)}")
    return FeedFile(list(feeds.values()), warnings)


class _PowerColumns:
    """Works out each row's available power, and remembers where it had to choose."""

    def __init__(self, utilization_percent: int | None) -> None:
        self._utilization_percent = utilization_percent
        self._assumed: list[int] = []
        self._disagreeing: list[int] = []
        self._overruled: list[int] = []

    def watts(self, row: Row) -> int:
        stated = _stated_watts(row)
        percent = _utilization(row)
        if percent and self._utilization_percent not in (None, percent):
            self._overruled.append(row.line)
        percent = percent or self._utilization_percent
        if stated is not None and (percent is None or not all(_text(row, column) for column in _RATING)):
            return stated
        if percent is None:
            self._assumed.append(row.line)
        computed = _computed_watts(row, percent or DEFAULT_UTILIZATION_PERCENT)
        if stated is None:
            return computed
        if stated != computed:
            self._disagreeing.append(row.line)
        return min(stated, computed)

    def warnings(self) -> list[str]:
        default = f"NetBox's default of {DEFAULT_UTILIZATION_PERCENT}%"
        found = (
            (self._assumed, f"no max utilization, so {default} is assumed; give --max-utilization if yours differs"),
            (self._disagreeing, "the available power is not what volts, amps and utilization give; the lower counts"),
            (self._overruled, "the file's max utilization counts; --max-utilization is only for rows without one"),
        )
        return [
            f"line {lines[0]}{f' and {len(lines) - 1} more' * (len(lines) > 1)}: {problem}"
            for lines, problem in found
            if lines
        ]


def _read_feed(row: Row, default_site: str | None, power: _PowerColumns) -> Feed:
    name, panel = _required(row, "name"), _required(row, "power_panel")
    status, kind = _choice(row, "status", _STATUSES), _choice(row, "type", _TYPES)
    site = _text(row, "site") or default_site
    if not site:
        raise row.error("has no site; give --site, or export the Site column too")
    watts = power.watts(row) if status == "active" else 0
    if status == "active" and watts < 1:
        raise row.error("is an active feed with no available power")
    return Feed(
        line=row.line,
        site=site,
        panel=panel,
        name=name,
        location=_text(row, "location"),
        rack=_text(row, "rack"),
        status=status,
        redundant=kind == "redundant",
        watts=watts,
    )


def _computed_watts(row: Row, percent: int) -> int:
    voltage = _required(row, "voltage")
    if voltage[0] in "-\N{MINUS SIGN}":
        if _text(row, "supply").lower() == "ac":
            raise row.error(f"voltage is {quoted(voltage)}, but only a DC supply's can be negative")
        voltage = voltage[1:]
    volts = _amount(row, "voltage", voltage, {"": 1, "v": 1}, _MAX_VOLTS_OR_AMPS)
    amps = _amount(row, "amperage", _required(row, "amperage"), {"": 1, "a": 1}, _MAX_VOLTS_OR_AMPS)
    factor = _THREE_PHASE_FACTOR if _choice(row, "phase", _PHASES) == "three" else 1
    return round(volts * amps * (percent / 100) * factor)


def _stated_watts(row: Row) -> int | None:
    text = next(filter(None, (_text(row, column) for column in _AVAILABLE)), None)
    known = {"": 1, "va": 1, "kva": 1000, "w": 1, "kw": 1000}
    return None if text is None else int(_amount(row, "available power", text, known, MAX_CAP_WATTS))


def _utilization(row: Row) -> int | None:
    text = next(filter(None, (_text(row, column) for column in _UTILIZATION)), None)
    if text is None:
        return None
    percent = _amount(row, "max_utilization", text, units.PERCENT, 100)
    # A spreadsheet may save 80% as 0.8.
    if percent < 1 or percent != int(percent):
        raise row.error(f"max_utilization is {quoted(text)}; write a whole percentage from 1 to 100, such as 80")
    return int(percent)


def _amount(row: Row, column: str, text: str, known: units.Units, most: int) -> float:
    try:
        amount = units.parse_amount(text, known, comma_may_be_decimal=row.comma_may_be_decimal)
    except ValueError as error:
        raise row.error(f"{column} {error}") from None
    if amount > most:
        raise row.error(f"{column} is {text}; the limit is {most}")
    return float(amount)


def _choice(row: Row, column: str, choices: Mapping[str, str]) -> str:
    text = _required(row, column)
    choice = choices.get(re.sub(r"[\W_]+", "-", text.lower()))
    if choice is None:
        raise row.error(f"{column} is {quoted(text)}, but must be one of {', '.join(choices)}")
    return choice


def _required(row: Row, column: str) -> str:
    if text := _text(row, column):
        return text
    raise row.error(f"{column} is empty" if column in row.cells else f"has no {column} column, or is cut short")


def _text(row: Row, column: str) -> str:
    text = " ".join(row.text(column).split())
    # What NetBox's pages show in an empty cell.
    return "" if text == "\N{EM DASH}" else text
