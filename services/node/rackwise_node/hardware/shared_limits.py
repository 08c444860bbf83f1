"""The limits that the scheduler has ordered for the cards that share power."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from rackwise.v1.power_sharing_pb2 import PowerOrder
from rackwise_node.state.state_file import StateFile


@dataclass(frozen=True, slots=True)
class Ordered:
    """What the node has made of its newest order."""

    term: int = 0
    sequence: int = 0
    watts: dict[str, int] = field(default_factory=dict)


def shared_limits_file(path: Path) -> StateFile[Ordered]:
    return StateFile(path, TypeAdapter(dict[str, Ordered]), "wait for the scheduler to order the power limits again")


class SharedLimits:
    """Follows one node's orders, and keeps the newest through a reboot. Simulated cards need no file."""

    def __init__(self, file: StateFile[Ordered] | None) -> None:
        self._file = file
        self.ordered = file.records.get("order", Ordered()) if file else Ordered()
        self.lent: frozenset[str] = frozenset()
        self.tolerated_watts: dict[str, int] = {}

    def take(self, order: PowerOrder) -> bool:
        """False for an order that is older than one which the node has had, as a deposed leader's is."""
        before = self.ordered
        if (order.term, order.sequence) < (before.term, before.sequence):
            return False
        watts = {
            each.device_uuid: min(each.watts, before.watts.get(each.device_uuid, each.watts))
            if each.at_most
            else each.watts
            for each in order.limits
        }
        self.ordered = Ordered(order.term, order.sequence, watts)
        self.lent = frozenset(each.device_uuid for each in order.limits if each.lent)
        self.tolerated_watts = {each.device_uuid: each.tolerated_watts for each in order.limits}
        return True

    def save(self) -> bool:
        """A lower limit is confirmed only once a reboot could not bring back the one before it."""
        file = self._file
        if file and (file.unsaved or file.records.get("order", Ordered()) != self.ordered):
            file.records["order"] = self.ordered
            file.save_if_possible()
        return not (file and file.unsaved)
