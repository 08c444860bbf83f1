"""Pure rules: the likely mistakes in a list of prices."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

from rackwise.facts.names import nearest
from rackwise.facts.price_words import describe_scope
from rackwise.v1 import price_pb2 as pb
from rackwise_scheduler.spec import price_list
from rackwise_scheduler.spec.price_list import PriceList, Scope, covers_model, scope_of

Models = Mapping[str, Collection[str]]
"""The models of each pool."""

_SHOWN = 5
_USES = (price_list.WHOLE, price_list.SHARE, price_list.PREEMPTIBLE_WHOLE, price_list.RESERVED)


def price_warnings(changed: Iterable[pb.Price], prices: PriceList, models: Models, now_ms: int) -> list[str]:
    kinds = _matching_nothing(changed, models), _outranked(prices, models, now_ms), unpriced(prices, models, now_ms)
    return [warning for kind in kinds for warning in islice(kind, _SHOWN)]


def unpriced(prices: PriceList, models: Models, now_ms: int) -> Iterator[str]:
    """Preemptible use and reservations fall back on these two, so they need no warning of their own."""
    for pool, of_pool in models.items():
        for model in of_pool:
            lacking = [each[0] for each in _USES[:2] if prices.rates(pool, model, each).at(now_ms) is None]
            if lacking:
                scope = Scope(pool, model, lacking[0] if len(lacking) == 1 else pb.PRICE_KIND_UNSPECIFIED)
                yield f"no price is in force for {describe_scope(scope)}, so it counts against no spending limit"


def _matching_nothing(changed: Iterable[pb.Price], models: Models) -> Iterator[str]:
    everywhere = {model for of_pool in models.values() for model in of_pool}
    for price in {scope_of(each): each for each in changed}.values():
        if price.pool and price.pool not in models:
            yield f"there is no pool {price.pool}{nearest(price.pool, models)}"
        elif everywhere and price.model and not any(covers_model(price, each) for each in everywhere):
            yield f"no GPU is of model {price.model}{nearest(price.model, everywhere)}"


def _outranked(prices: PriceList, models: Models, now_ms: int) -> Iterator[str]:
    """Whoever sets a price for preemptible use may not expect a model's or a pool's price to win over it."""
    for kinds in _USES:
        if not (wide := prices.in_force(Scope("", "", kinds[0]), now_ms)):
            continue
        losses = (prices.winner(pool, model, kinds, now_ms) for pool, of_pool in models.items() for model in of_pool)
        if winner := next((each for each in losses if each and each.kind != kinds[0]), None):
            both = describe_scope(Scope(winner.pool, winner.model, kinds[0]))
            yield (
                f"the price of {both} is {winner.amount} and not {wide.amount}, since a pool and a model outrank "
                "a kind; to change that, set a price that names them all"
            )
