"""Chooses the devices within one node."""

from rackwise_scheduler.planner.decision import DeviceShare, Placement
from rackwise_scheduler.planner.demand import WHOLE_MILLI
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.links import best_connected_first
from rackwise_scheduler.planner.matching import match
from rackwise_scheduler.planner.preference import device_costs
from rackwise_scheduler.planner.sharing import mps
from rackwise_scheduler.planner.sieve import Sieve

Choice = dict[int, int]
"""For each chosen slot, the index of its request."""


class Selection:
    def __init__(self, fleet: Fleet, row: int, sieve: Sieve) -> None:
        self._fleet, self._row, self._shard = fleet, row, sieve.shard
        self._rows = slice(row, row + 1)
        self._node = fleet.nodes[row]
        self._admitted: list[list[bool]] = [mask[0].tolist() for mask in sieve.devices(fleet, self._rows)]
        self._counts = [request.count for request in sieve.shard.requests]
        self._slots = [slot for slot, admits in enumerate(zip(*self._admitted, strict=True)) if any(admits)]
        self._watts: list[int] = fleet.columns.added_watts[row].tolist()

    def within(self, headroom_watts: int) -> Choice | None:
        """The preferred devices, or failing that those that add the least power."""
        costs = self._costs()
        preferred = match(sorted(self._slots, key=costs.__getitem__), self._admitted, self._counts)
        if preferred is None:
            return None
        if choice := self._better_connected(preferred, costs, headroom_watts):
            return choice
        if self.added_watts(preferred) <= headroom_watts:
            return preferred
        frugal = self.least_power()
        return frugal if frugal is not None and self.added_watts(frugal) <= headroom_watts else None

    def least_power(self) -> Choice | None:
        return match(sorted(self._slots, key=self._watts.__getitem__), self._admitted, self._counts)

    def added_watts(self, choice: Choice) -> int:
        return sum(self._watts[slot] for slot in choice)

    def placement(self, choice: Choice) -> Placement:
        in_order = sorted(choice, key=lambda slot: (choice[slot], slot))
        shares = tuple(self._share(slot, choice[slot]) for slot in in_order)
        return Placement(self._node.name, shares, self._shard.cpu_milli, self._shard.host_memory_mib)

    def _costs(self) -> list[int]:
        costs = [0] * len(self._watts)
        for request, admitted in zip(self._shard.requests, self._admitted, strict=True):
            if (of_request := device_costs(self._fleet, self._rows, request)) is not None:
                costs = [
                    max(old, new * may) for old, new, may in zip(costs, of_request[0].tolist(), admitted, strict=True)
                ]
        return costs

    def _better_connected(self, preferred: Choice, costs: list[int], headroom_watts: int) -> Choice | None:
        """Links decide only among the sets that are no worse in the order of preference."""
        if len(preferred) < 2:
            return None
        worst = max(costs[slot] for slot in preferred)
        as_good = [slot for slot in self._slots if costs[slot] <= worst]
        for slots in best_connected_first(self._node.devices, as_good, len(preferred)):
            choice = match(slots, self._admitted, self._counts)
            if choice and self.added_watts(choice) <= headroom_watts:
                return choice
        return None

    def _share(self, slot: int, request_index: int) -> DeviceShare:
        device, request = self._node.devices[slot], self._shard.requests[request_index]
        compute_milli, memory_mib = WHOLE_MILLI, device.memory_mib
        if request.shared:
            card_mib = self._fleet.columns.memory_mib[self._row, slot : slot + 1]
            compute_milli = int(mps.compute_needed_milli(request, card_mib)[0])
            memory_mib = int(mps.memory_needed_mib(request, card_mib)[0]) or None
        watts = self._fleet.watts_of(device)
        return DeviceShare(device.uuid, request.name, request.shared, compute_milli, memory_mib, watts)
