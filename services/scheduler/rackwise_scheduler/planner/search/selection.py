"""Chooses the devices within one node."""

from functools import cached_property

from rackwise_scheduler.planner.index.columns import SLOTS_WITH_A_BIT
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.transaction import Transaction
from rackwise_scheduler.planner.model.decision import DeviceShare, Placement, PowerBasis
from rackwise_scheduler.planner.model.demand import WHOLE_MILLI, Mode, PowerTerms
from rackwise_scheduler.planner.rules.matching import match
from rackwise_scheduler.planner.scores.preference import device_costs, policy_of
from rackwise_scheduler.planner.search.links import best_connected_first
from rackwise_scheduler.planner.search.pricing import Price, card_watts, price, rise_watts
from rackwise_scheduler.planner.search.ranking import Ranking
from rackwise_scheduler.planner.sharing.shares import part_of, spill_mib

Choice = dict[int, int]
"""For each chosen slot, the index of its request."""


class Selection:
    """The ways to serve one shard from one node's devices, and what each adds in watts."""

    def __init__(self, fleet: IndexedFleet, row: int, ranking: Ranking, terms: PowerTerms) -> None:
        self._terms, self._filter = terms, ranking.filter
        self._fleet, self._row, self._shard = fleet, row, ranking.shard
        self._rows = slice(row, row + 1)
        self._node = fleet.nodes[row]
        self._ranked_slots: int = ranking.slots.item(row)
        self._counts = [request.count for request in self._shard.requests]
        self._is_metered = fleet.has_readings and (
            self._node.name in fleet.draw.host_readings
            or any(pdu in fleet.power.pdu_readings for pdu in fleet.power.group_of(row))
        )
        self._priced: tuple[Choice, Price] | None = None

    @cached_property
    def _admitted(self) -> list[list[bool]]:
        return [devices[0].tolist() for devices in self._filter.devices(self._fleet, self._rows)]

    @cached_property
    def _slots(self) -> list[int]:
        return [slot for slot, admits in enumerate(zip(*self._admitted, strict=True)) if any(admits)]

    def within(self, headroom_watts: int) -> Choice | None:
        """The preferred devices, or failing that those that add the least power."""
        devices, cards = self._node.devices, sum(self._counts)
        # Unless links or several requests have a say, the ranking has already chosen.
        has_links = 1 < cards < len(devices) and any(each.link_scores for each in devices)
        if len(self._counts) < 2 and not has_links and len(devices) <= SLOTS_WITH_A_BIT:
            ranked = {slot: 0 for slot in range(len(devices)) if self._ranked_slots >> slot & 1}
            return ranked if self._fits(ranked, headroom_watts) else self.least_power_within(headroom_watts)
        costs = self._costs()
        preferred = match(sorted(self._slots, key=costs.__getitem__), self._admitted, self._counts)
        if preferred is None:
            return None
        if choice := self._better_connected(preferred, costs, headroom_watts):
            return choice
        if self._fits(preferred, headroom_watts):
            return preferred
        return self.least_power_within(headroom_watts)

    def least_power_within(self, headroom_watts: int) -> Choice | None:
        return next((choice for choice in self._frugal_choices() if self._fits(choice, headroom_watts)), None)

    def least_power(self) -> Choice | None:
        return next(iter(self._frugal_choices()), None)

    def added_watts(self, choice: Choice) -> int:
        """Under a host's or a PDU's meter, all that is booked may count on top of its reading."""
        priced = self._price(choice)
        return priced.booked_watts if self._is_metered else priced.added_watts

    def placement(self, choice: Choice) -> Placement:
        in_order, priced = sorted(choice, key=lambda slot: (choice[slot], slot)), self._price(choice)
        shares = tuple(self._share(slot, choice[slot], priced) for slot in in_order)
        swap_mib = sum(share.memory_mib or 0 for share in shares if share.mode is Mode.TURNS)
        host_mib = self._shard.host_memory_mib + swap_mib + spill_mib(self._shard)
        return Placement(self._node.name, shares, self._shard.cpu_milli, host_mib, priced.host_watts)

    def _fits(self, choice: Choice, headroom_watts: int) -> bool:
        priced = self._price(choice)
        if priced.added_watts > headroom_watts:
            return False
        if not self._is_metered or not priced.booked_watts:
            return True
        # What counts on top of such a meter depends on all else under it, so only a trial booking tells.
        with Transaction(self._fleet) as transaction:
            transaction.book([self.placement(choice)])
            return self._fleet.power.headroom_watts(self._row) >= 0

    def _frugal_choices(self) -> list[Choice]:
        """The least power first. Which cards are cheapest depends on their limits, floors and readings."""
        fleet, row, declared = self._fleet, self._row, self._terms.declared_watts
        booked = [card_watts(fleet, self._rows, self._terms)[0].tolist()]
        orders = [*booked]
        if declared is not None:
            orders.append(fleet.columns.least_watts[row].tolist())
            booked.append([declared // (sum(self._counts) or 1)] * len(booked[0]))
        if fleet.columns.measured_watts[row].any():
            slots = range(len(self._node.devices))
            orders += [[rise_watts(fleet, row, slot, watts[slot]) for slot in slots] for watts in booked]
        choices: list[Choice] = []
        for watts in orders:
            choice = match(sorted(self._slots, key=watts.__getitem__), self._admitted, self._counts)
            if choice is not None and choice not in choices:
                choices.append(choice)
        return sorted(choices, key=self.added_watts)

    def _price(self, choice: Choice) -> Price:
        if self._priced is None or self._priced[0] is not choice:
            shared = [slot for slot, request in choice.items() if self._shard.requests[request].shared]
            whole = [slot for slot in choice if slot not in shared]
            self._priced = choice, price(self._fleet, self._row, whole, shared, self._shard, self._terms)
        return self._priced[1]

    def _costs(self) -> list[int]:
        costs = [0] * len(self._admitted[0]) if self._admitted else []
        policy = policy_of(self._fleet, self._shard)
        for request, admitted in zip(self._shard.requests, self._admitted, strict=True):
            if (of_request := device_costs(self._fleet, self._rows, request, policy)) is not None:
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
            if choice and self._fits(choice, headroom_watts):
                return choice
        return None

    def _share(self, slot: int, request_index: int, priced: Price) -> DeviceShare:
        device, request = self._node.devices[slot], self._shard.requests[request_index]
        rates = self._fleet.rates
        watts, basis = priced.fixed.get(slot) or (rates.limit_watts(device), rates.basis(device))
        own_floor_watts, most_watts = 0 if request.shared else self._terms.own_floor_watts, 0
        if device.floor_watts:
            most_watts, basis = device.power_limit_watts or 0, PowerBasis.SHARED
            watts = device.within_range(own_floor_watts or device.floor_watts)
        cap_watts = watts if basis is PowerBasis.CAPPED else None
        whole = DeviceShare(
            device.uuid,
            request.name,
            Mode.WHOLE,
            WHOLE_MILLI,
            device.memory_mib,
            watts,
            basis,
            cap_watts,
            model=device.model,
            is_gpu=device.is_gpu,
            own_floor_watts=own_floor_watts,
            most_watts=most_watts,
        )
        return part_of(whole, request, self._fleet, self._row, slot) if request.shared else whole
