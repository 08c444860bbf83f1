"""What each PDU would carry after the loss of any one other.

A node's draw splits evenly over its live feeds. Nodes with the same feeds are counted together, as a group. Loads are
kept in units of 1/SCALE watt, which makes every split exact.
"""

from collections import Counter
from collections.abc import Iterator
from math import lcm

from rackwise.limits import MAX_LABEL_VALUES
from rackwise_scheduler.planner.model.twins import twin_of

SCALE = lcm(*range(1, MAX_LABEL_VALUES + 1))
UNLIMITED = 1 << 60

Group = tuple[str, ...]
"""A node's PDUs, whether up or down."""


class Feeds:
    """The load on each PDU, now and after the loss of any one other."""

    def __init__(self) -> None:
        self.down: dict[str, str] = {}
        self.limits: dict[str, int] = {}
        self._draw: Counter[Group] = Counter()
        self._set_aside: Counter[Group] = Counter()  # No meter shows these watts, so they are apart from the draw.
        self._members: Counter[Group] = Counter()
        self._groups_of: dict[str, set[Group]] = {}
        self._excess: dict[str, int] = {}
        self._headrooms: dict[Group, tuple[int, str]] = {}
        self._stale: set[Group] | None = None

    def fork(self) -> "Feeds":
        fork = twin_of(self)
        fork._groups_of = {pdu: groups.copy() for pdu, groups in self._groups_of.items()}
        return fork

    def join(self, group: Group, members: int) -> None:
        """A negative count leaves it."""
        self._members[group] += members
        for pdu in group:
            groups = self._groups_of.setdefault(pdu, set())
            (groups.add if self._members[group] else groups.discard)(group)
        self.forget_headrooms()

    def add_draw(self, group: Group, watts: int) -> None:
        self._draw[group] += watts
        for pdu in group:
            self._forget_headrooms_on(pdu)

    def set_aside(self, group: Group, watts: int) -> None:
        """Negative watts give them back."""
        if total := self._set_aside.pop(group, 0) + watts:
            self._set_aside[group] = total
        for pdu in group:
            self._forget_headrooms_on(pdu)

    def neighbours(self, group: Group) -> set[Group]:
        """The groups that share a PDU with it, itself included."""
        return {other for pdu in group for other in self._groups_of[pdu]}

    def set_excess(self, pdu: str, scaled: int) -> None:
        """What its meter shows beyond the nodes' own figures; negative if it shows less."""
        if scaled != self._excess.get(pdu, 0):
            self._excess[pdu] = scaled
            for other in (pdu, *self.partners(pdu)):
                self._forget_headrooms_on(other)

    def forget_headrooms(self) -> None:
        self._headrooms.clear()
        self._stale = None

    def take_stale(self) -> set[Group] | None:
        """The groups whose headroom may have changed since the last call; None for all."""
        stale, self._stale = self._stale, set()
        return stale

    def live(self, group: Group) -> Group:
        return tuple(pdu for pdu in group if pdu not in self.down) if self.down else group

    def partners(self, pdu: str) -> list[str]:
        """The live PDUs that share a node with it."""
        return sorted({other for group in self._groups_of.get(pdu, ()) for other in self.live(group)} - {pdu})

    def down_partners(self, pdu: str) -> set[str]:
        return (
            {other for group in self._groups_of.get(pdu, ()) for other in group if other in self.down}
            if self.down
            else set()
        )

    def is_degraded(self, pdu: str) -> bool:
        return bool(self.down_partners(pdu))

    def share(self, group: Group, pdu: str, lost: str = "") -> int:
        """How much of each of the group's watts the PDU carries."""
        live = self.live(group)
        return SCALE // (len(live) - (lost in live)) if pdu in live else 0

    def nodes_load(self, pdu: str, lost: str = "") -> int:
        return sum(self._draw[group] * self.share(group, pdu, lost) for group in self._groups_of.get(pdu, ()))

    def bank(self, pdu: str) -> list[str]:
        """The live PDUs that feed exactly the same nodes, itself included. Their readings can be added up."""
        groups = self._groups_of.get(pdu, set())
        return [other for other in self.live(next(iter(groups), ())) if self._groups_of[other] == groups] or [pdu]

    def taken_over(self, pdu: str, other: str, lost: str = "") -> int:
        """How much of each of the other's watts it gets. Which nodes drew them is unknown, so it is the most."""
        return max(
            (self.share(group, pdu, lost) for group in self._groups_of.get(pdu, ()) if other in group), default=0
        )

    def load(self, pdu: str, lost: str = "") -> int:
        own, moved = self._excess.get(pdu, 0), self._excess.get(lost, 0)
        if moved:
            moved = -(-moved * self.taken_over(pdu, lost, lost) // SCALE)
        # Hosts need not draw evenly from their feeds, so on the same nodes, one's shortfall offsets the other's excess.
        if (own < 0 or moved < 0) and self._groups_of.get(pdu) != self._groups_of.get(lost):
            own, moved = max(own, 0), max(moved, 0)
        groups = self._groups_of.get(pdu, ()) if self._set_aside else ()
        set_aside = sum(self._set_aside[group] * self.share(group, pdu, lost) for group in groups)
        return self.nodes_load(pdu, lost) + max(own + moved, 0) + set_aside

    def worst(self, pdu: str) -> tuple[int, str]:
        """Its greatest load in watts, and the feed whose loss causes it; empty if it has no partner."""
        scaled, lost = max((self.load(pdu, lost), lost) for lost in self._scenarios(pdu))
        return -(-scaled // SCALE), lost

    def headroom(self, group: Group) -> tuple[int, str]:
        """The watts that a node of the group may add, and the PDU that allows no more."""
        if group not in self._headrooms:
            self._headrooms[group] = min(self._allowances(group), default=(UNLIMITED, ""))
        return self._headrooms[group]

    def _allowances(self, group: Group) -> Iterator[tuple[int, str]]:
        for pdu in self.live(group):
            if pdu in self.limits:
                for lost in self._scenarios(pdu):
                    yield (self.limits[pdu] * SCALE - self.load(pdu, lost)) // self.share(group, pdu, lost), pdu

    def _scenarios(self, pdu: str) -> list[str]:
        return (self.partners(pdu) if pdu not in self.down else []) or [""]

    def _forget_headrooms_on(self, pdu: str) -> None:
        for group in self._groups_of.get(pdu, ()):
            if self._headrooms.pop(group, None) and self._stale is not None:
                self._stale.add(group)
