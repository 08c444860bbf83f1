"""What open-ended external jobs, of one whole card each, could get now."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rackwise_scheduler.admission.context import Context
from rackwise_scheduler.admission.fitting.set_aside import SetAside
from rackwise_scheduler.admission.jobs import PendingJob, Use
from rackwise_scheduler.planner import WHOLE_MILLI


class Offer(NamedTuple):
    """How many of one job could be granted in a row, and the least GPU memory that they would have in all."""

    gpus: int
    memory_mib: int


class _Cards(NamedTuple):
    use: Use  # Of each.
    number: int


def offer(context: Context, job: PendingJob, beside: Sequence[SetAside], now_ns: int) -> Offer:
    demand, power = context.prospects.demand(job, now_ns), context.fleet.power
    with context.beside.everything(beside), context.fitter.reserved_power.set_aside(demand.reserved_uuids):
        free = context.planner.capacity.free_cards(demand.shard)
        rows, watts = [card.row for card in free], [card.added_watts for card in free]
        powered = power.most_that_fit(rows, watts) if power.limits else len(free)
        kinds = Counter((card.memory_mib, card.limit_watts, card.model) for card in free)
        cards = [_Cards(_use_of_card(*kind), number) for kind, number in sorted(kinds.items())]
        # Allocate may take the cards that use most of a quota first, and the offer must hold even then.
        orders = cards[::-1], sorted(cards, key=lambda each: -each.use.milliwatts)
        gpus = min(_within_limits(context, job, order, powered).jobs for order in orders)
        return Offer(gpus, _within_limits(context, job, cards, gpus).memory_mib)


def _use_of_card(memory_mib: int, watts: int, model: str) -> Use:
    return Use(WHOLE_MILLI, memory_mib, watts * WHOLE_MILLI, 1, {model: WHOLE_MILLI}, int(not memory_mib))


def _within_limits(context: Context, job: PendingJob, cards: Sequence[_Cards], most: int) -> Use:
    def is_too_many(card: Use, count: int) -> bool:
        need = Use()
        need.add(total)
        need.add(card, count)
        return context.limits.breach(accounts, need) is not None

    accounts, total = context.policy.limited(job.owner), Use()
    for card, count in cards:
        total.add(card, bisect_left(range(1, min(count, most - total.jobs) + 1), True, key=partial(is_too_many, card)))
    return total
