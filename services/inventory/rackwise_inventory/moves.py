"""Pure rules: whether a node may go from one set of domains to another.

Budgets, holds and feeds' marks are kept by the domain's name, and the name comes from labels. So a changed label can
take a node out of all of them while it stays where it is.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rackwise.facts.domain_twins import are_namesakes, are_twins, refines
from rackwise.facts.domains import LEVELS, is_pdu
from rackwise_inventory.occupancy import Occupancy

Restrictions = Mapping[str, tuple[str, ...]]
"""By domain, what restricts it, each in words such as "a budget"."""


@dataclass(frozen=True, slots=True)
class Move:
    node: str
    """The name under which the node is in its present domains."""
    present: tuple[str, ...]
    wanted: tuple[str, ...]

    @property
    def left(self) -> list[str]:
        """Innermost first."""
        return [domain for domain in reversed(self.present) if domain not in self.wanted]

    @property
    def entered(self) -> list[str]:
        """Innermost first."""
        return [domain for domain in reversed(self.wanted) if domain not in self.present]

    @property
    def loosened(self) -> list[str]:
        """A further feed takes load off the others, and keeps the node in use while they are down."""
        gains_a_feed = any(map(is_pdu, self.entered))
        kept_feeds = [pdu for pdu in self.present if is_pdu(pdu) and pdu in self.wanted and gains_a_feed]
        return sorted([*self.left, *kept_feeds], key=is_pdu)

    def depends_on_restrictions(self, occupancy: Occupancy) -> bool:
        return bool(self.loosened) or not all(occupancy.has_others(domain, self.node) for domain in self.entered)


@dataclass(frozen=True, slots=True)
class MoveCheck:
    """Each method gives an objection in words that follow "the node would", or nothing."""

    move: Move
    occupancy: Occupancy
    restrictions: Restrictions

    def departures(self) -> Iterator[str]:
        """Every restriction that the node would leave, deliberately or not."""
        return (self._leaving(domain) for domain in self.move.loosened if domain in self.restrictions)

    def escape(self) -> str:
        """A restriction that it would leave other than by a move to another domain that exists."""
        for domain in self.move.loosened:
            if domain in self.restrictions and not self._lands(domain):
                return self._leaving(domain)
        return ""

    def twin(self, *, of_its_own: bool = True) -> str:
        """A domain that it would bring into being, and that could be taken for another."""
        move = self.move
        for domain in sorted(move.entered, key=is_pdu):
            if domain in self.restrictions or self._has_others(domain):
                continue
            restricted = (each for each in self.restrictions if are_twins(domain, each))
            for twin in (*filter(self._has_others, self.occupancy.twins.of(domain)), *restricted):
                # A rack's nodes are given their row one by one, so for a while it has both names.
                if twin not in move.present or (of_its_own and not refines(domain, twin)):
                    return f"be in {domain}, apart from the budget and holds of {twin}; did you mean {twin}?"
        return ""

    def joins_a_restriction(self) -> bool:
        return any(domain in self.restrictions and self._has_others(domain) for domain in self.move.entered)

    def _lands(self, left: str) -> bool:
        if is_pdu(left):
            feeds = list(filter(is_pdu, self.move.entered))
            return bool(feeds) and all(self._is_elsewhere(feed, left) for feed in feeds)
        places = (each for each in self.move.entered if not is_pdu(each) and _depth(each) >= _depth(left))
        return any(self._is_elsewhere(place, left) for place in places)

    def _is_elsewhere(self, entered: str, left: str) -> bool:
        """A domain without nodes, or with the same last name, may be a new name for the old one. It then counts only
        if it is restricted in the same ways."""
        if any(are_twins(entered, domain) for domain in self.move.present):
            return False
        if self._has_others(entered) and not any(are_namesakes(entered, domain) for domain in self.move.present):
            return True
        return _depth(entered) == _depth(left) and {*self.restrictions[left]} <= {*self.restrictions.get(entered, ())}

    def _leaving(self, domain: str) -> str:
        instead = " and ".join(each for each in reversed(self.move.entered) if _depth(each) == _depth(domain))
        restricted = f"{domain}, which has {' and '.join(self.restrictions[domain])}"
        if domain in self.move.wanted:
            return f"draw from {instead} as well as from {restricted}"
        return f"leave {restricted}" + f", for {instead}" * bool(instead)

    def _has_others(self, domain: str) -> bool:
        return self.occupancy.has_others(domain, self.move.node)


def miscased_level(present: Mapping[str, str], wanted: Mapping[str, str]) -> str:
    """An objection, as MoveCheck gives them, to a new label such as `Rack=r01`, which puts a node in no domain."""
    for key, value in sorted(wanted.items()):
        if key not in LEVELS and key.lower() in LEVELS and present.get(key) != value:
            return f"not be in a {key.lower()} by the label {key}; did you mean {key.lower()}, in lower case?"
    return ""


def _depth(domain: str) -> int:
    return LEVELS.index(domain.partition(":")[0])
