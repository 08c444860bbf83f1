import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise import InvalidArgumentError
from rackwise.facts.names import LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN
from rackwise.facts.selector import parse_selector

LABELS = {"rack": "r01", "pdu": "p1,p2", "example.com/team": "deep learning"}
KEYS = st.from_regex(LABEL_KEY_PATTERN, fullmatch=True).filter(lambda key: len(key) < 100)
VALUES = st.from_regex(LABEL_VALUE_PATTERN, fullmatch=True).filter(lambda value: len(value) < 100)


def matches(text, labels=LABELS):
    return parse_selector("selector", text).matches(labels)


@pytest.mark.parametrize(
    "text",
    [
        *("", " ", "rack=r01", " rack == r01 ", "rack!=r02", "tier!=spot", "rack", "!tier", "pdu=p2"),
        *("rack in (r02, r01),pdu notin(p3,p4),!tier", "example.com/team=deep learning"),
    ],
)
def test_selectors_that_match(text):
    assert matches(text)


@pytest.mark.parametrize("text", ["rack=r0", "rack=R01", "tier", "!rack", "pdu!=p1", "rack=r01,tier", "tier in (a)"])
def test_selectors_that_do_not(text):
    assert not matches(text)


@pytest.mark.parametrize(
    "text",
    ["rack=", "=a", "rack,", ",", "rack in ()", "rack in (a", "rack in a", "!a=b", "a=b=c", "a>1", "a\n", "a" * 1025],
)
def test_a_malformed_selector_is_refused_and_never_matches_everything(text):
    with pytest.raises(InvalidArgumentError) as refusal:
        matches(text)
    assert refusal.value.metadata == {"field": "selector"}


@given(KEYS, VALUES)
def test_any_valid_label_can_be_selected(key, value):
    assert matches(f"{key}={value},{key} in ({value},other),{key}", {key: value})


@given(st.dictionaries(st.sampled_from("ab"), st.sampled_from(["x", "y", "x,y", "z"])))
def test_each_negated_form_is_the_opposite_of_its_plain_one(labels):
    for plain, negated in (("a", "!a"), ("a=x", "a!=x"), ("a in (x,y)", "a notin (x,y)")):
        assert matches(plain, labels) != matches(negated, labels)
        assert matches(f"{plain},b=y", labels) == (matches(plain, labels) and matches("b=y", labels))


@given(st.text("ab=!(), in\n", max_size=20))
def test_any_text_parses_or_is_an_invalid_argument(text):
    try:
        selector = parse_selector("selector", text)
    except InvalidArgumentError:
        return
    assert bool(selector.requirements) == bool(text.strip())
