"""Which domains have nodes, kept from the changes to the nodes."""

from rackwise.facts.domain_twins import Twins
from rackwise.facts.domains import domains_of
from rackwise.v1.inventory_pb2 import NODE_STATE_RETIRED, Node


class Occupancy:
    def __init__(self) -> None:
        self.twins = Twins()
        self._nodes_in: dict[str, set[str]] = {}

    def has_others(self, domain: str, node: str) -> bool:
        nodes = self._nodes_in.get(domain, ())
        return len(nodes) > (node in nodes)

    def apply(self, before: Node | None, after: Node | None) -> None:
        if before is not None and before.state != NODE_STATE_RETIRED:
            for domain in domains_of(before.labels):
                self._nodes_in[domain].remove(before.name)
                if not self._nodes_in[domain]:
                    del self._nodes_in[domain]
                    self.twins.discard(domain)
        if after is not None and after.state != NODE_STATE_RETIRED:
            for domain in domains_of(after.labels):
                if domain not in self._nodes_in:
                    self.twins.add(domain)
                self._nodes_in.setdefault(domain, set()).add(after.name)
