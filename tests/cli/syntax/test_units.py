"""Amounts are read as people mean them, or not at all."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise.units import COUNT, MIB, MILLI_GPUS, SECONDS, WATTS, parse_amount, parse_duration, parse_whole


@pytest.mark.parametrize(
    ("text", "units", "amount"),
    [
        ("20kW", WATTS, 20_000),
        ("1,5 kW", WATTS, 1500),
        ("20,000", WATTS, 20_000),
        ("0.125 MW", WATTS, 125_000),
        (" 40 GiB ", MIB, 40_960),
        ("80GB", MIB, 76_294),
        ("25%", MILLI_GPUS, 250),
        (".5", MILLI_GPUS, 500),
        ("8.0", COUNT, 8),
        ("010", COUNT, 10),
        ("2h", SECONDS, 7200),
    ],
)
def test_an_amount_is_read_in_its_unit(text, units, amount):
    assert parse_whole(text, units) == amount


@pytest.mark.parametrize(
    ("text", "units", "cause"),
    [
        ("1.500", WATTS, "two ways"),
        ("1,500 kW", WATTS, "two ways"),
        ("18mW", WATTS, "milliwatts"),
        ("-1", COUNT, "negative"),
        ("1.5", COUNT, "finer"),
        ("0.5", MIB, "finer"),
        ("40G", MIB, "unit must be one of"),
        ("8x", COUNT, "no unit"),
        ("1e3", COUNT, "not a number"),
        ("12,34,5", COUNT, "not a number"),
        ("", COUNT, "not a number"),
    ],
)
def test_a_doubtful_amount_is_refused(text, units, cause):
    with pytest.raises(ValueError, match=cause):
        parse_whole(text, units)


def test_a_duration_may_have_several_parts():
    texts = "1h30m", "1h 30min", "1.5h", "5400", "5400000ms"
    assert {parse_duration(text) for text in texts} == {5400}
    for text in ("1h30", "h", "1h-5m", ""):
        with pytest.raises(ValueError, match="not a number"):
            parse_duration(text)


@given(st.integers(0, 10**12), st.sampled_from(["", ",", "_", " ", "'", "\u00a0"]))
def test_grouped_digits_keep_their_value(number, separator):
    assert parse_whole(f"{number:,}".replace(",", separator), WATTS) == number


@given(st.text("0123456789.,_ +-kW%'", max_size=12))
def test_any_text_is_an_amount_or_a_worded_error(text):
    try:
        outcome = parse_amount(text, WATTS)
    except ValueError as error:
        outcome = str(error)
    assert outcome >= 0 if isinstance(outcome, Fraction) else outcome.startswith("is ")
