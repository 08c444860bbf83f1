"""A price and the currency, as the fleet file gives them."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated

from pydantic import BeforeValidator

from rackwise.facts.money import typed_price
from rackwise.v1.price_pb2 import Price
from rackwise_cli.files.schema import Section
from rackwise_cli.options.price import Kind, parse_start, price_of


def _from_text(read: Callable[[str], object]) -> BeforeValidator:
    """The document keeps every scalar as it was written, so 2.10 is never a float."""

    def validate(text: object) -> object:
        if not isinstance(text, str):
            raise ValueError("must be one value")
        return read(text)

    return BeforeValidator(validate)


Currency = Annotated[str, _from_text(str.upper)]


class PriceEntry(Section):
    amount: Annotated[str, _from_text(typed_price)]
    pool: str = ""
    model: str = ""
    kind: Annotated[Kind, _from_text(lambda text: text.strip().lower())] = Kind.ANY
    valid_from: Annotated[datetime | None, _from_text(parse_start)] = None

    def price(self) -> Price:
        return price_of(self.pool, self.model, self.kind, self.valid_from, self.amount)
