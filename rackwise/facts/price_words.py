"""How a price is named, in the scheduler's messages and on the command line alike."""

from typing import Protocol

_SUBJECTS = ("any use", "whole cards", "shares", "preemptible use", "reservations", "energy")
"""In the order of PriceKind."""


class Scoped(Protocol):
    """The part of a price that says what it is for."""

    @property
    def pool(self) -> str: ...
    @property
    def model(self) -> str: ...
    @property
    def kind(self) -> int: ...


def describe_scope(price: Scoped) -> str:
    """Such as "shares of H100 in pool notebooks"."""
    return (
        _SUBJECTS[price.kind] + f" of {price.model}" * bool(price.model) + f" in pool {price.pool}" * bool(price.pool)
    )
