import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise import InvalidArgumentError
from rackwise.facts.names import check_id, check_labels, check_name, check_text, clipped, nearest, quoted


def complaint(check, value, **options):
    """Empty if the value passes."""
    try:
        check("it", value, **options)
    except InvalidArgumentError as error:
        return error.message
    return ""


@pytest.mark.parametrize("name", ["a", "r01-n1.example.com", "amd-4e0a-0000:1e:00.0", "x" * 128])
def test_good_names(name):
    assert not complaint(check_name, name)


@pytest.mark.parametrize("name", ["", "-a", "a b", "a/b", "a\n", "é", "x" * 129])
def test_bad_names(name):
    assert complaint(check_name, name).startswith("it ")


def test_an_id_is_any_visible_text_and_is_limited_in_bytes():
    assert not complaint(check_id, "训练 run/1")
    assert complaint(check_id, " ") == "it is required"
    assert "258 bytes" in complaint(check_id, "é" * 129)
    assert "invisible" in complaint(check_id, "a\u200bb")


@pytest.mark.parametrize(
    "labels",
    [
        *({"": "a"}, {"a b": "c"}, {"k" * 129: "a"}, {"a": ""}, {"a": "b/c"}, {"a": "b,"}, {"a": " b"}, {"a": "b=c"}),
        *({"a": "v" * 129}, {"a": ",".join("123456789")}, {f"k{number}": "v" for number in range(65)}),
    ],
)
def test_bad_labels(labels):
    assert complaint(check_labels, labels)


def test_an_empty_value_is_allowed_only_where_asked():
    assert not complaint(check_labels, {"a": "", "pdu": "p1,p2", "site": "São Paulo"}, allow_empty=True)


@given(st.text(st.characters(), max_size=8), st.integers(0, 600))
def test_any_text_from_a_driver_passes_once_clipped_and_is_safe_once_quoted(text, repeats):
    assert not complaint(check_text, clipped(text * repeats))
    assert quoted(text * repeats).isprintable()
    assert len(quoted(text * repeats)) < 700


def test_only_a_near_name_is_suggested():
    assert nearest("r01-n9", ["r01-n1", "storage"]) == "; did you mean r01-n1?"
    assert nearest("zzz", ["r01-n1"]) == ""
