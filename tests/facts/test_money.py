import random
from decimal import Decimal

import pytest

from rackwise.facts.money import format_money, parse_money, typed_price


def test_text_and_millionths_agree_with_decimal_arithmetic():
    chance = random.Random(1)
    for _ in range(2000):
        micros = chance.randint(-(10**20), 10**20) // 10 ** chance.randrange(21) * 10 ** chance.randrange(7)
        assert Decimal(text := format_money(micros)) * 10**6 == micros == parse_money(text)


@pytest.mark.parametrize(
    ("typed", "read"),
    [("2.10", "2.10"), (" 2,1 ", "2.10"), ("4.096", "4.096"), ("0.500", "0.50"), ("1.5000", "1.50"), ("None", "none")],
)
def test_a_price_is_read_as_it_was_meant(typed, read):
    assert typed_price(typed) == read


@pytest.mark.parametrize("typed", ["1.500", "1,234", "1,234.50", "$2", "2 EUR", "-1", "1e2", "inf", "", "0.1234567"])
def test_a_doubtful_price_is_an_error(typed):
    with pytest.raises(ValueError, match=r"^is "):
        typed_price(typed)
