"""Money, which is a whole number of millionths inside, and a decimal in text outside. It is never a float."""

import re

from rackwise.facts.names import quoted

DECIMALS = 6
MICROS = 1_000_000
NO_PRICE = "none"

_DECIMAL = re.compile(r"(-?)([0-9]{1,30})(?:\.([0-9]{1,30}))?")
# Whoever means a decimal seldom ends three places with a zero, and whoever writes a comma may mean either.
_MAY_BE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(\.[0-9]{2}0|,[0-9]{3})")


def parse_money(text: str) -> int:
    """In millionths. Raises ValueError, whose message follows the name of what was being read."""
    if (match := _DECIMAL.fullmatch(text)) is None:
        raise ValueError(f"is {quoted(text)}, but must be a plain decimal such as 2.10, without a currency")
    sign, whole, places = match[1], match[2], (match[3] or "").rstrip("0")
    if len(places) > DECIMALS:
        raise ValueError(f"is {text}, which has more than {DECIMALS} decimals; round it")
    return int(f"{sign}{whole}{places:0<{DECIMALS}}")


def format_money(micros: int, least_decimals: int = 2) -> str:
    """Exactly, with no zeros at its end beyond `least_decimals`."""
    whole, part = divmod(abs(micros), MICROS)
    places = f"{part:0{DECIMALS}d}".rstrip("0")
    return f"{'-' * (micros < 0)}{whole}.{places:0<{least_decimals}}"


def typed_price(text: str) -> str:
    """A price as a person writes it, in the form that the API takes. Raises ValueError as `parse_money` does."""
    if (text := text.strip()).lower() == NO_PRICE:
        return NO_PRICE
    if _MAY_BE_THOUSANDS.fullmatch(text):
        raise ValueError(f"is {quoted(text)}, which could be read in two ways; leave out the separator, or add a zero")
    if (micros := parse_money(text.replace(",", ".") if re.fullmatch(r"[0-9]+,[0-9]+", text) else text)) < 0:
        raise ValueError(f"is {text}, but cannot be negative")
    return format_money(micros)
