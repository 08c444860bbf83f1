"""The values of `submit --array` and `submit --output`."""

import random
from contextlib import suppress

import pytest

from rackwise import InvalidArgumentError
from rackwise.limits import MAX_ARRAY_INDEX, MAX_ARRAY_JOBS
from rackwise_cli.options.submission import Array, format_and_file, read_array
from rackwise_cli.output import Format


def test_an_array_has_both_its_ends():
    assert [read_array(text) for text in ("0-0", "5-9%2", "1-3%99")] == [
        Array(range(1), 0),
        Array(range(5, 10), 2),
        Array(range(1, 4), 3),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("7", "FIRST-LAST"),
        ("-1-5", "FIRST-LAST"),
        ("1,3,5", "no gaps or steps"),
        ("0-9:2", "no gaps or steps"),
        ("9-1", "below its first"),
        ("0-9%0", "none of its jobs"),
        ("0-1000000", "1,000,001 jobs"),
        ("3000000000-3000000001", "the limit is 1,000,000,000"),
    ],
)
def test_a_bad_array_names_its_fault(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_array(text)


def test_any_text_is_refused_or_gives_an_array_within_the_limits():
    draw, accepted = random.Random(1), []
    for _ in range(20_000):
        with suppress(ValueError):
            accepted.append(read_array("".join(draw.choices(["0", "7", "99999", "-", "-", "%", ",", " ", "²"], k=5))))
    assert len(accepted) > 50
    for each in accepted:
        assert each.most_at_once <= len(each.indexes) <= MAX_ARRAY_JOBS
        assert 0 <= each.indexes[0] <= each.indexes[-1] <= MAX_ARRAY_INDEX


def test_output_takes_a_format_and_a_file_and_never_mistakes_one_for_the_other():
    assert format_and_file(None) == (Format.TABLE, "")
    assert format_and_file(["./json", "JSON"]) == (Format.JSON, "./json")
    for given in (["a.log", "b.log"], ["json", "table"], ["yaml"]):
        with pytest.raises(InvalidArgumentError, match=r"^--output"):
            format_and_file(given)
