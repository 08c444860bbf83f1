"""No grant is made on a node that then has a domain past its power limit.

Readings have no events, so this judges the bookings alone. A reading can only add to them.
"""

from collections import Counter, defaultdict
from fractions import Fraction
from math import ceil, inf

from rackwise.v1.allocation_pb2 import POWER_BASIS_CAPPED, POWER_BASIS_DECLARED, POWER_BASIS_SHARED
from rackwise.v1.inventory_pb2 import NODE_STATE_RETIRED
from tests.checker.location import domains_of, feeds_of


def limit_watts(budget):
    return budget.cap_watts * (100 - budget.margin_percent) // 100


def floor_watts(facts, node, card):
    """None unless a budget above it shares power, and it can be capped."""
    budgets = (facts.budgets[domain] for domain in domains_of(node.labels) if domain in facts.budgets)
    percent = max((each.floor_percent or 50 for each in budgets if each.share_power), default=0)
    return (
        max(card.power_limit_watts * percent // 100, card.min_power_limit_watts)
        if percent and card.power_cappable
        else None
    )


class PowerDraw:
    """Each domain's draw. `recount` must be told of every node whose facts or holdings change."""

    def __init__(self, facts, holdings):
        self._facts = facts
        self._holdings = holdings
        self._total_watts = Counter()
        self._members = defaultdict(set)
        self._counted = {}

    def recount(self, names):
        for name in names:
            domains, watts = self._counted.pop(name, ((), 0))
            for domain in domains:
                self._total_watts[domain] -= watts
                self._members[domain].remove(name)
            if (node := self._facts.nodes.get(name)) is not None:
                domains, watts = self._counted[name] = domains_of(node.labels), self._node_watts(node)
                for domain in domains:
                    self._total_watts[domain] += watts
                    self._members[domain].add(name)

    def over_limit(self, allocation):
        domains = set()
        for shard in allocation.shards:
            cards = [self._facts.device(shard.node, grant.uuid) for grant in shard.devices]
            was_drawing = allocation.adopted and all(self._drew_before(card, allocation) for card in cards)
            if not was_drawing:
                domains.update(self._counted[shard.node][0])
        for domain in sorted(domains & self._facts.budgets.keys()):
            watts = self._worst_load(domain) if domain.startswith("pdu:") else self._total_watts[domain]
            if watts > (limit := limit_watts(self._facts.budgets[domain])):
                yield f"takes {domain} to {ceil(watts)} W, past its limit of {limit} W"

    def _drew_before(self, card, allocation):
        return card.HasField("foreign_use") or self._facts.metered_from.get(card.uuid, inf) < allocation.revision

    def _worst_load(self, pdu):
        if pdu in self._facts.outages:
            return 0
        draws = [
            (self._counted[name][1], feeds_of(self._facts.nodes[name].labels) - self._facts.outages.keys())
            for name in self._members[pdu]
        ]
        others = {feed for _, feeds in draws for feed in feeds} - {pdu}
        return max(sum(Fraction(watts, len(feeds - {lost})) for watts, feeds in draws) for lost in (None, *others))

    def _node_watts(self, node):
        shards = self._holdings.on_node[node.name].values()
        retired = node.state == NODE_STATE_RETIRED and not shards
        limits = {card.uuid: card.power_limit_watts for card in node.devices}
        cards = Counter(
            {card.uuid: card.power_limit_watts for card in node.devices if card.HasField("foreign_use") and not retired}
        )
        floors = {card.uuid: floor for card in node.devices if (floor := floor_watts(self._facts, node, card))}
        for card in (each for each in node.devices if each.uuid in floors and not retired):
            cards[card.uuid] = floors[card.uuid] if card.HasField("foreign_use") else card.min_power_limit_watts
        for grant in (grant for shard in shards for grant in shard.devices):
            if grant.power_basis == POWER_BASIS_SHARED:
                cards[grant.uuid] = max(cards[grant.uuid], grant.power_watts)
            if grant.power_basis == POWER_BASIS_SHARED or grant.uuid in floors:
                continue
            is_fixed = grant.power_basis in (POWER_BASIS_DECLARED, POWER_BASIS_CAPPED)
            cards[grant.uuid] = max(cards[grant.uuid], grant.power_watts, 0 if is_fixed else limits.get(grant.uuid, 0))
        return (0 if retired else node.idle_watts) + sum(shard.host_watts for shard in shards) + cards.total()
