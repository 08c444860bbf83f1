"""What each domain draws, worked out from nothing each time, in exact fractions. It shares no code with the planner."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import ceil

from rackwise.v1.allocation_pb2 import POWER_BASIS_CAPPED, POWER_BASIS_DECLARED
from rackwise.v1.power_pb2 import METER_KIND_GPU, METER_KIND_HOST, METER_KIND_PDU
from tests.checker.holdings import booked_shards
from tests.checker.location import domains_of, feeds_of

RAMP_NS = 60 * 10**9


def limit_of(card):
    return card.power_limit_watts or 1200  # What is assumed of a card whose draw is unknown.


@dataclass
class Oracle:
    nodes: dict = field(default_factory=dict)
    limits: dict = field(default_factory=dict)
    down: set = field(default_factory=set)
    holds: dict = field(default_factory=dict)
    meters: dict = field(default_factory=dict)
    """By kind and subject."""
    shards: list = field(default_factory=list)
    """Each booked shard, with the time of its grant."""

    def with_allocations(self, allocations):
        shards = [(shard, each.grant_time.ToNanoseconds()) for each in allocations for shard in booked_shards(each)]
        return replace(self, shards=shards)

    def with_shards(self, shards, now_ns):
        return replace(self, shards=self.shards + [(shard, now_ns) for shard in shards])

    def domains(self):
        return sorted({domain for node in self.nodes.values() for domain in domains_of(node.labels)})

    def is_open(self, node, now_ns):
        has_power = not feeds_of(node.labels) or self._live_feeds(node)
        return has_power and not any(
            hold.start_time.ToNanoseconds() <= now_ns < hold.end_time.ToNanoseconds()
            for hold in self.holds.values()
            if hold.domain in domains_of(node.labels)
        )

    def over_limit(self, names):
        """The domains of these nodes that are past their limits."""
        domains = {domain for name in names for domain in domains_of(self.nodes[name].labels)} & self.limits.keys()
        return [domain for domain in sorted(domains) if self.use(domain) > self.limits[domain]]

    def use(self, domain):
        members = self._members(domain)
        pdus = {pdu for node in members for pdu in self._live_feeds(node)}
        if not domain.startswith("pdu:"):
            banks = {}
            for pdu in pdus:
                if all(node in members for node in self._members(pdu)):
                    banks.setdefault(self._names_on(pdu), []).append(self._excess(pdu))
            return sum(map(self._draw, members)) + sum(ceil(max(sum(bank), 0)) for bank in banks.values())
        if domain in self.down:
            return 0
        return max(self._load(domain, lost) for lost in pdus - {domain} or [None])

    def grants_on(self, card):
        return [(grant, at_ns) for shard, at_ns in self.shards for grant in shard.devices if grant.uuid == card.uuid]

    def _members(self, domain):
        return [node for node in self.nodes.values() if domain in domains_of(node.labels)]

    def _live_feeds(self, node):
        return feeds_of(node.labels) - self.down

    def _names_on(self, pdu):
        return frozenset(node.name for node in self._members(pdu))

    def _load(self, pdu, lost):
        members = self._members(pdu)
        excesses = [self._excess(pdu)]
        if common := [feeds for feeds in map(self._live_feeds, members) if lost in feeds]:
            excesses.append(self._excess(lost) * max(Fraction(1, len(feeds) - 1) for feeds in common))
        if self._names_on(pdu) != self._names_on(lost):
            excesses = [max(excess, 0) for excess in excesses]
        return max(sum(excesses), 0) + sum(Fraction(self._draw(n), len(self._live_feeds(n) - {lost})) for n in members)

    def _excess(self, pdu):
        """Negative where it reads less than its nodes count for."""
        members, moved = self._members(pdu), 0
        for other in self.down:
            shares = [Fraction(1, len(self._live_feeds(node))) for node in members if other in feeds_of(node.labels)]
            if shares and (meter := self.meters.get((METER_KIND_PDU, other))):
                moved += meter.watts * max(shares)
        if (meter := self.meters.get((METER_KIND_PDU, pdu))) is None:
            return moved
        unexplained = (Fraction(self._too_recent(n, meter) - self._draw(n), len(self._live_feeds(n))) for n in members)
        return meter.watts + moved + sum(unexplained)

    def _draw(self, node):
        host_watts = sum(shard.host_watts for shard, _ in self.shards if shard.node == node.name)
        parts = node.idle_watts + host_watts + sum(map(self._card_draw, node.devices))
        meter = self.meters.get((METER_KIND_HOST, node.name))
        return max(parts, meter.watts + self._too_recent(node, meter)) if meter else parts

    def _card_draw(self, card):
        booked = self._booked(card)
        if (meter := self.meters.get((METER_KIND_GPU, card.uuid))) is None:
            return booked
        on_top = meter.watts + self._booked(card, after_ns=meter.read_time.ToNanoseconds() - RAMP_NS)
        return max(booked, meter.watts, min(on_top, limit_of(card)))

    def _too_recent(self, node, meter):
        after_ns = meter.read_time.ToNanoseconds() - RAMP_NS
        host = sum(shard.host_watts for shard, at_ns in self.shards if shard.node == node.name and at_ns > after_ns)
        return host + sum(self._booked(card, after_ns) for card in node.devices)

    def _booked(self, card, after_ns=None):
        def watts(grant):
            is_fixed = grant.power_basis in (POWER_BASIS_DECLARED, POWER_BASIS_CAPPED)
            return grant.power_watts if is_fixed else max(grant.power_watts, limit_of(card))

        # A shared card's watts are as old as its oldest job.
        grants = self.grants_on(card)
        if after_ns is not None and not (grants and all(at_ns > after_ns for _, at_ns in grants)):
            return 0
        return max([limit_of(card) * card.HasField("foreign_use"), *(watts(grant) for grant, _ in grants)])
