"""Pure rules: the budgets that NetBox's power feeds stand for, on the domains that the fleet has."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

from rackwise.facts.domain_twins import Twins
from rackwise.facts.names import clipped, quoted
from rackwise.limits import MAX_NAME_CHARS
from rackwise.v1.facility_pb2 import Domain
from rackwise.v1.power_pb2 import Budget, Supply

MAX_WARNINGS_OF_A_KIND = 20
_NAMES_SHOWN = 5
# The least that a budget can be. Removing it would mean no limit.
_NO_POWER_WATTS = 1


@dataclass(frozen=True, slots=True)
class Feed:
    """One power feed as NetBox records it, with the line of the file that it came from."""

    line: int
    site: str
    panel: str
    name: str
    location: str
    rack: str
    status: str
    redundant: bool
    watts: int
    """NetBox's available power, which is already derated; 0 unless the feed is active."""


@dataclass(frozen=True, slots=True)
class PlacedFeed:
    """A NetBox power feed, with the PDU and the rack that it stands for in this fleet."""

    feed: Feed
    pdu_domain: str
    rack_domain: str
    """Empty if the feed has no rack, or its rack matches no domain."""


@dataclass(frozen=True, slots=True)
class ImportPlan:
    """The budgets and supplies that an import of NetBox's power feeds would set."""

    budgets: list[Budget]
    lines: list[int]
    """For each budget, the line that it comes from."""
    supplies: list[Supply]
    placed: list[PlacedFeed]
    warnings: list[str]
    """Facility adds its own, for budgets on domains without nodes."""


class FeedError(Exception):
    """A feed cannot be given a domain without guessing."""

    def __init__(self, feed: Feed, problem: str) -> None:
        super().__init__(problem)
        self.line = feed.line


def label_value(name: str) -> str:
    """Each run of characters that a label cannot hold becomes one dash."""
    return re.sub(r"[^\w.:+ -]+", "-", " ".join(unicodedata.normalize("NFKC", name).split()))


def rack_watts(feeds: Sequence[Feed]) -> int:
    """What a rack may draw. NetBox's own figure is the sum, which is twice what an A/B rack survives."""
    primary = [feed.watts for feed in feeds if feed.watts and not feed.redundant]
    redundant = [feed.watts for feed in feeds if feed.watts and feed.redundant]
    active = primary + redundant
    if not redundant or len(active) == 1:
        return sum(active)
    # The second term keeps two A/B pairs at two feeds' worth, not three.
    return min(sum(active) - max(active), max(sum(primary), sum(redundant)))


def plan_import(feeds: Sequence[Feed], domains: Iterable[Domain], *, force: bool = False) -> ImportPlan:
    """Raises FeedError. `force` accepts names that look as if they were meant for other domains."""
    fleet = _Fleet(domains)
    pdus = _pdu_domains(feeds, fleet)
    racks: defaultdict[tuple[str, str, str], list[Feed]] = defaultdict(list)
    for feed in feeds:
        if feed.rack:
            racks[feed.site, feed.location, feed.rack].append(feed)
    rack_domains = _rack_domains([rack[0] for rack in racks.values()], fleet)

    # A feed that is not active, and that the fleet has never heard of, needs no record.
    feeds_of = {pdus[feed]: [feed] for feed in feeds if feed.watts or fleet.has(pdus[feed])}
    placed_racks = {rack_domains[rack[0]]: rack for rack in racks.values() if rack[0] in rack_domains}
    feeds_of |= placed_racks
    domain_of = {feed: domain for domain, rack in placed_racks.items() for feed in rack}
    unplaced = [rack[0] for rack in racks.values() if rack[0] not in rack_domains]
    if not force:
        _check_names(pdus, unplaced, feeds_of.keys(), fleet)
    doubts = [doubt for domain, rack in placed_racks.items() if (doubt := _doubt_about(domain, rack))]
    warnings = [
        *_first_few((_describe_unplaced(feed, fleet) for feed in unplaced), len(unplaced), "racks match no node"),
        *_first_few(iter(doubts), len(doubts), "racks need a look"),
    ]
    return ImportPlan(
        budgets=[
            Budget(domain=domain, cap_watts=rack_watts(own) or _NO_POWER_WATTS) for domain, own in feeds_of.items()
        ],
        lines=[own[0].line for own in feeds_of.values()],
        supplies=[_supply(domain, own) for domain, own in feeds_of.items() if fleet.has(domain)],
        placed=[PlacedFeed(feed, pdus[feed], domain_of.get(feed, "")) for feed in feeds],
        warnings=warnings,
    )


class _Fleet:
    """The existing domains, by level, site and own name, ignoring case."""

    def __init__(self, domains: Iterable[Domain]) -> None:
        self._domains = {domain.name: domain for domain in domains}
        self._by_key: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
        self._racks_by_short_name: dict[str, str] = {}
        for name in sorted(self._domains):
            level, _, path = name.partition(":")
            parts = [_key(part) for part in path.split("/")]
            if level == "site" or len(parts) > 1:
                self._by_key[level, parts[0], parts[-1]].append(name)
            if level == "rack" and self._domains[name].nodes:
                self._racks_by_short_name.setdefault(f"{parts[0]}/{parts[-1]}", name)

    def has(self, domain: str) -> bool:
        return domain in self._domains

    def named(self, level: str, site: str, name: str) -> list[str]:
        found = self._by_key.get((level, _key(site), _key(name)), [])
        # A budget left on a misspelt domain must not draw the import away from the nodes.
        return [each for each in found if self._domains[each].nodes] or found

    def nearest_racks(self, site: str, name: str) -> str:
        """Compares site and name alone, since NetBox does not know the rest of a rack's path."""
        close = get_close_matches(f"{_key(site)}/{_key(name)}"[:MAX_NAME_CHARS], self._racks_by_short_name, n=3)
        names = [self._racks_by_short_name[short] for short in close]
        return f"; did you mean {' or '.join(names)}?" if names else ""

    def with_nodes(self) -> set[str]:
        return {name for name, domain in self._domains.items() if domain.nodes}


def _supply(domain: str, feeds: Sequence[Feed]) -> Supply:
    if any(feed.watts for feed in feeds):
        return Supply(domain=domain)
    statuses = ", ".join(f"{feed.name} as {feed.status}" for feed in feeds)
    return Supply(domain=domain, off=True, reason=clipped(f"NetBox has feed {statuses}"))


def _check_names(pdus: dict[Feed, str], unplaced: Sequence[Feed], budgeted: Set[str], fleet: _Fleet) -> None:
    """NetBox knows racks and feeds that have no node. But a near miss would leave real ones without a budget."""
    with_nodes, left_out = fleet.with_nodes(), Twins()
    for domain in with_nodes - budgeted:
        left_out.add(domain)
    names = [(feed, domain) for feed, domain in pdus.items() if domain not in with_nodes]
    names += [(feed, f"rack:{label_value(feed.site)}/{label_value(feed.rack)}") for feed in unplaced]
    for feed, name in names:
        if twin := next(left_out.of(name), ""):
            raise FeedError(
                feed, f"no node is in {name}; did you mean {twin}? Correct one of the names, or use --force"
            )
    if pdus and with_nodes.isdisjoint(budgeted):
        feed = next(iter(pdus))
        hint = fleet.nearest_racks(feed.site, feed.rack) or "."
        raise FeedError(
            feed,
            f"no node is in {pdus[feed]}, or in any other feed or rack of the file{hint} "
            "Check the site, label the nodes first, or use --force",
        )


def _pdu_domains(feeds: Sequence[Feed], fleet: _Fleet) -> dict[Feed, str]:
    # Feeds that are not active count here, so that a change of status renames nothing.
    uses = Counter((_key(feed.site), _key(feed.name)) for feed in feeds)
    domains: dict[Feed, str] = {}
    for feed in feeds:
        name = f"{feed.panel}.{feed.name}"
        if uses[_key(feed.site), _key(feed.name)] == 1 and not fleet.named("pdu", feed.site, name):
            name = feed.name
        for value in (label_value(feed.site), label_value(name)):
            if len(value) > MAX_NAME_CHARS:
                raise FeedError(feed, f"{quoted(value)} has {len(value)} characters; the limit is {MAX_NAME_CHARS}")
        site = _choose(feed, fleet.named("site", feed.site, feed.site), f"site:{label_value(feed.site)}")
        typed = f"pdu:{site.removeprefix('site:')}/{label_value(name)}"
        domains[feed] = _choose(feed, fleet.named("pdu", feed.site, name), typed)
    _check_distinct("feed", domains)
    return domains


def _choose(feed: Feed, candidates: list[str], typed: str) -> str:
    if not candidates or typed in candidates:
        return typed
    if len(candidates) > 1:
        raise FeedError(feed, f"{typed} could be {' or '.join(candidates[:_NAMES_SHOWN])}")
    return candidates[0]


def _rack_domains(racks: Sequence[Feed], fleet: _Fleet) -> dict[Feed, str]:
    """Each rack is given by its first feed. Those that match no domain are left out."""
    locations: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for feed in racks:
        locations[_key(feed.site), _key(feed.rack)].add(_key(feed.location))
    domains: dict[Feed, str] = {}
    for feed in racks:
        candidates = fleet.named("rack", feed.site, feed.rack)
        has_namesake = len(locations[_key(feed.site), _key(feed.rack)]) > 1
        if feed.location and (has_namesake or len(candidates) > 1):
            candidates = [domain for domain in candidates if _is_in(domain, feed.location)]
        if len(candidates) > 1:
            could_be = " or ".join(candidates[:_NAMES_SHOWN])
            raise FeedError(feed, f"rack {quoted(feed.rack)} could be {could_be}; give its room or row as its location")
        if candidates and has_namesake and not feed.location:
            raise FeedError(feed, f"rack {quoted(feed.rack)} has no location here, but has one on another line")
        if candidates:
            domains[feed] = candidates[0]
    _check_distinct("rack", domains)
    return domains


def _is_in(rack_domain: str, location: str) -> bool:
    """NetBox's "Row 1" is the row labelled `1`, `row-1` or `Row 1`. "a/1" is row 1 of room a."""
    between = rack_domain.split("/")[1:-1]
    spellings = [_words(f"{level} {part}") for part in between for level in ("", "room", "row")]
    return _words(location) in [*spellings, _words(" ".join(between))]


def _check_distinct(what: str, domains: dict[Feed, str]) -> None:
    owners: dict[str, Feed] = {}
    for feed, domain in domains.items():
        if (first := owners.setdefault(domain.casefold(), feed)) is not feed:
            raise FeedError(feed, f"this {what} and the one on line {first.line} would both be {domain}; rename one")


def _doubt_about(domain: str, feeds: Sequence[Feed]) -> str:
    active = [feed for feed in feeds if feed.watts]
    if len(active) > 1 and not any(feed.redundant for feed in active):
        return f"{domain} gets the sum of {len(active)} primary feeds; if they back each other up, mark one redundant"
    if len(active) > 2 and not active[0].location:
        return f"{domain} gets {len(active)} feeds; if they belong to several racks of that name, add a location column"
    if len(active) == 1 and len(feeds) > 1:
        return f"{domain} has only one active feed, so it would not survive losing it"
    return ""


def _describe_unplaced(feed: Feed, fleet: _Fleet) -> str:
    place = "/".join(filter(None, (feed.site, feed.location, feed.rack)))
    hint = fleet.nearest_racks(feed.site, feed.rack)
    return f"line {feed.line}: no node is in the rack {quoted(place)}, so it gets no budget{hint}"


def _first_few(warnings: Iterator[str], count: int, rest: str) -> list[str]:
    left_out = count - MAX_WARNINGS_OF_A_KIND
    return [*islice(warnings, MAX_WARNINGS_OF_A_KIND), *[f"{left_out} more {rest}"] * (left_out > 0)]


def _key(name: str) -> str:
    return label_value(name).casefold()


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", _key(name))
