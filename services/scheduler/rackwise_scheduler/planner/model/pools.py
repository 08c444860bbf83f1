"""Which pool each device is in: by its own name first, then by its node's, then by a selector."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from rackwise.facts.selector import Selector
from rackwise_scheduler.planner.model.facts import NodeFacts

DEFAULT_POOL = "default"
DEFAULT_QUANTUM_MS = 100


class Packing(IntEnum):
    """The numbers are the contract's."""

    FRAGMENTATION_AWARE = 1
    BEST_FIT = 2
    SPREAD = 3


@dataclass(frozen=True, slots=True)
class PoolFacts:
    """One pool's members, and those of its settings that placing needs."""

    name: str
    selector: Selector | None = None
    nodes: frozenset[str] = frozenset()
    uuids: frozenset[str] = frozenset()
    site: str = ""
    quantum_ms: int = DEFAULT_QUANTUM_MS
    packing: Packing = Packing.FRAGMENTATION_AWARE
    tenant: str = ""
    users: frozenset[str] = frozenset()

    @property
    def is_restricted(self) -> bool:
        return bool(self.tenant or self.users)

    def is_wider_than(self, other: "PoolFacts") -> bool:
        """Whether it admits someone whom the other does not."""
        more_users = bool(other.users) and not (self.users and self.users <= other.users)
        return more_users or other.tenant not in ("", self.tenant)

    def names(self, uuid: str, node: NodeFacts) -> bool:
        return uuid in self.uuids or node.name in self.nodes

    def allows_site(self, node: NodeFacts) -> bool:
        return self.site in ("", node.labels.get("site"))


class Pools:
    """Every pool, with the default one, and which of them each node and device is in."""

    def __init__(self, pools: tuple[PoolFacts, ...] = ()) -> None:
        self.by_name = {DEFAULT_POOL: PoolFacts(DEFAULT_POOL)} | {
            pool.name: pool for pool in sorted(pools, key=lambda pool: pool.name)
        }
        self._of_node = {name: pool for pool in pools for name in pool.nodes}
        self._of_device = {uuid: pool for pool in pools for uuid in pool.uuids}
        # A selector that needs some value of a label is tried only on the nodes that have it.
        self._needing: dict[tuple[str, str], list[PoolFacts]] = {}
        self._tried_on_all: list[PoolFacts] = []
        for pool in self.by_name.values():
            requirements = pool.selector.requirements if pool.selector else ()
            if needs := [each for each in requirements if each.values and not each.negated]:
                for value in needs[-1].values:
                    self._needing.setdefault((needs[-1].key, value), []).append(pool)
            elif pool.selector:
                self._tried_on_all.append(pool)

    def of_node(self, node: NodeFacts) -> PoolFacts:
        named = self._of_node.get(node.name)
        if named and named.allows_site(node):
            return named
        return next(self.selecting(node), self.by_name[DEFAULT_POOL])

    def of_device(self, uuid: str, node: NodeFacts, of_node: PoolFacts) -> PoolFacts:
        named = self._of_device.get(uuid)
        return named if named and named.allows_site(node) else of_node

    def has_strayed(self, uuid: str, node: NodeFacts, pool: PoolFacts, last_pool: str) -> bool:
        """Whether a device has slipped from its last pool into a wider one that nobody chose for it."""
        last = self.by_name.get(last_pool)
        if last is None or last is pool or not pool.is_wider_than(last) or pool.names(uuid, node):
            return False
        if pool.name == DEFAULT_POOL:
            return True
        # Labels that leave one pool and match another's selector are a choice.
        return last.selector.matches(node.labels) if last.selector else last.name != DEFAULT_POOL

    def selecting(self, node: NodeFacts) -> Iterator[PoolFacts]:
        """The default pool first, and then by name."""
        found = {pool.name: pool for pool in self._tried_on_all}
        for key, joined in node.labels.items() if self._needing else ():
            for value in joined.split(","):
                for pool in self._needing.get((key, value), ()):
                    found[pool.name] = pool
        for name in sorted(found, key=lambda name: (name != DEFAULT_POOL, name)):
            if (pool := found[name]).selector and pool.allows_site(node) and pool.selector.matches(node.labels):
                yield pool
