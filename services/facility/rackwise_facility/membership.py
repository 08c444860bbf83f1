"""Which nodes are in each domain, kept from inventory's changes."""

from rackwise.facts.domains import domains_of
from rackwise.v1.inventory_pb2 import NODE_STATE_RETIRED, Node


class Membership:
    def __init__(self) -> None:
        self.nodes_in: dict[str, set[str]] = {}

    def apply(self, before: Node | None, after: Node | None) -> None:
        if before is not None and before.state != NODE_STATE_RETIRED:
            for domain in domains_of(before.labels):
                self.nodes_in[domain].remove(before.name)
                if not self.nodes_in[domain]:
                    del self.nodes_in[domain]
        if after is not None and after.state != NODE_STATE_RETIRED:
            for domain in domains_of(after.labels):
                self.nodes_in.setdefault(domain, set()).add(after.name)
