"""Pure rules: which price applies to some use, and when."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from rackwise.facts.gpu_models import is_unasked_fraction, model_matches, model_words
from rackwise.facts.money import NO_PRICE, parse_money
from rackwise.v1 import price_pb2 as pb

Kinds = tuple["pb.PriceKind.ValueType", ...]
"""The kinds of price that can apply to some use, the closest first."""

WHOLE: Kinds = (pb.PRICE_KIND_WHOLE, pb.PRICE_KIND_UNSPECIFIED)
SHARE: Kinds = (pb.PRICE_KIND_SHARE, pb.PRICE_KIND_UNSPECIFIED)
PREEMPTIBLE_WHOLE: Kinds = (pb.PRICE_KIND_PREEMPTIBLE, *WHOLE)
PREEMPTIBLE_SHARE: Kinds = (pb.PRICE_KIND_PREEMPTIBLE, *SHARE)
RESERVED: Kinds = (pb.PRICE_KIND_RESERVED, *WHOLE)
ENERGY: Kinds = (pb.PRICE_KIND_ENERGY,)

_RATES_KEPT = 16_384


class Scope(NamedTuple):
    """What a price is for. Its model is the name's words, so that "h100-80gb" and "H100 80GB" are one."""

    pool: str
    model: str
    kind: "pb.PriceKind.ValueType"


class Rates(NamedTuple):
    """What one sort of use costs over time, in millionths. Each amount lasts until the next start; None is no price."""

    starts_ms: Sequence[int] = (0,)
    micros: Sequence[int | None] = (None,)

    def at(self, time_ms: int) -> int | None:
        return self.micros[bisect_right(self.starts_ms, time_ms) - 1]

    def changes_within(self, start_ms: int, end_ms: int) -> Sequence[int]:
        return self.starts_ms[bisect_right(self.starts_ms, start_ms) : bisect_right(self.starts_ms, end_ms - 1)]

    def within(self, start_ms: int, end_ms: int) -> list[int]:
        """The amounts that apply in that time, in order."""
        amounts = map(self.at, (start_ms, *self.changes_within(start_ms, end_ms)))
        return [each for each in amounts if each is not None]


def scope_of(price: pb.Price) -> Scope:
    return Scope(price.pool, " ".join(model_words(price.model)), price.kind)


def start_ms_of(price: pb.Price) -> int:
    return price.start_time.seconds * 1000


def key_of(price: pb.Price) -> str:
    """A space sorts before all that a name can hold, so a wider price comes before a narrower one."""
    scope = scope_of(price)
    return f"{scope.pool} /{scope.model} /{scope.kind}/{price.start_time.seconds:010d}"


def covers_model(price: pb.Price, model: str) -> bool:
    """A whole card's price is not that of a vGPU which is cut from it."""
    return not price.model or (model_matches(price.model, model) and not is_unasked_fraction(price.model, model))


class PriceList:
    """All the prices, past and to come. It never changes, so a report that holds one is priced alike throughout."""

    def __init__(self, prices: Iterable[pb.Price] = ()) -> None:
        self.by_scope: dict[Scope, list[pb.Price]] = {}
        """Each list is in the order of its starts."""
        for price in sorted(prices, key=key_of):
            self.by_scope.setdefault(scope_of(price), []).append(price)
        self._of_pool: dict[str, list[Scope]] = {}
        for scope in self.by_scope:
            self._of_pool.setdefault(scope.pool, []).append(scope)
        self.rates = lru_cache(maxsize=_RATES_KEPT)(self._rates)

    def in_force(self, scope: Scope, time_ms: int) -> pb.Price | None:
        prices = self.by_scope.get(scope, ())
        begun = bisect_right(prices, time_ms, key=start_ms_of)
        return prices[begun - 1] if begun and prices[begun - 1].amount != NO_PRICE else None

    def winner(self, pool: str, model: str, kinds: Kinds, time_ms: int) -> pb.Price | None:
        return next(filter(None, (self.in_force(each, time_ms) for each in self._ranked(pool, model, kinds))), None)

    def digest(self, before_ms: int) -> bytes:
        """Changes whenever the cost of some use before that time could."""
        prices = (each for prices in self.by_scope.values() for each in prices if start_ms_of(each) < before_ms)
        return hashlib.sha256("\n".join(f"{key_of(each)} {each.amount}" for each in prices).encode()).digest()

    def _rates(self, pool: str, model: str, kinds: Kinds) -> Rates:
        ranked = self._ranked(pool, model, kinds)
        changes: dict[int, list[tuple[int, str]]] = {0: []}
        for rank, scope in enumerate(ranked):
            for price in self.by_scope[scope]:
                changes.setdefault(start_ms_of(price), []).append((rank, price.amount))
        in_force, starts_ms, micros = dict[int, str](), list[int](), list[int | None]()
        for time_ms in sorted(changes):
            for rank, amount in changes[time_ms]:
                in_force[rank] = amount
                if amount == NO_PRICE:
                    del in_force[rank]
            winning = parse_money(in_force[min(in_force)]) if in_force else None
            if not micros or winning != micros[-1]:
                starts_ms.append(time_ms)
                micros.append(winning)
        return Rates(starts_ms, micros)

    def _ranked(self, pool: str, model: str, kinds: Kinds) -> list[Scope]:
        """The scopes that match, from the one that wins down. Names of one length go by the alphabet."""
        scopes = (each for name in {pool, ""} for each in self._of_pool.get(name, ()))
        matching = (each for each in scopes if each.kind in kinds and covers_model(self.by_scope[each][0], model))
        return sorted(
            matching,
            key=lambda each: (not each.pool, -len(each.model.replace(" ", "")), kinds.index(each.kind), each.model),
        )
