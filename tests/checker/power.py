"""No grant takes a domain past its power limit.

A domain draws its nodes' idle watts, plus each card that is held or in foreign use, once, at its power limit.
"""

from collections import Counter

from rackwise.v1.inventory_pb2 import NODE_STATE_RETIRED

_LEVELS = ("site", "room", "row", "rack")


def domains_of(labels):
    domains, path = [], []
    for level in _LEVELS:
        if labels.get(level):
            path.append(labels[level])
            domains.append(f"{level}:{'/'.join(path)}")
    site = f"{labels['site']}/" if labels.get("site") else ""
    return domains + sorted({f"pdu:{site}{name}" for name in labels.get("pdu", "").split(",") if name})


def limit_watts(budget):
    return budget.cap_watts * (100 - budget.margin_percent) // 100


class PowerDraw:
    """Each domain's draw. `recount` must be told of every node whose facts or holdings change."""

    def __init__(self, facts, holdings):
        self.watts = Counter()
        self._facts = facts
        self._holdings = holdings
        self._counted = {}

    def recount(self, names):
        """Returns the domains whose draw has risen."""
        change = Counter()
        for name in names:
            change.subtract(self._counted.pop(name, {}))
            if (node := self._facts.nodes.get(name)) is not None:
                self._counted[name] = dict.fromkeys(domains_of(node.labels), self._node_watts(node))
                change.update(self._counted[name])
        self.watts.update(change)
        return sorted(domain for domain, watts in change.items() if watts > 0)

    def over_limit(self, allocation, risen):
        """A domain that is already over, as after a lower budget, is judged only if the grant adds to it."""
        budgets = self._facts.budgets
        if allocation.adopted:  # It was drawing that power before it was booked.
            return
        for domain in risen:
            if domain in budgets and self.watts[domain] > (limit := limit_watts(budgets[domain])):
                yield f"takes {domain} to {self.watts[domain]} W, past its limit of {limit} W"
        for shard in allocation.shards:
            capped = [domain for domain in self._counted[shard.node] if domain in budgets]
            for grant in shard.devices if capped else ():
                if not self._facts.device(shard.node, grant.uuid).HasField("power_limit_watts"):
                    yield f"has {grant.uuid}, whose power limit is unknown, under the budget of {capped[0]}"

    def _node_watts(self, node):
        retired = node.state == NODE_STATE_RETIRED
        held = {grant.uuid for shard in self._holdings.on_node[node.name].values() for grant in shard.devices}
        cards = [each for each in node.devices if each.uuid in held or (each.HasField("foreign_use") and not retired)]
        return (0 if retired else node.idle_watts) + sum(card.power_limit_watts for card in cards)
