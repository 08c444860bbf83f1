import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise import InvalidArgumentError
from rackwise.limits import MAX_PAGE_BYTES
from rackwise.runtime.server.paging import Pager
from rackwise.v1.inventory_pb2 import ListDevicesRequest, ListNodesRequest, Node

NAMES = st.sets(st.text(min_size=1, max_size=3), max_size=15)


def page(names, **request):
    nodes, token = Pager(ListNodesRequest(**request)).take_from({name: Node(name=name) for name in names})
    return [node.name for node in nodes], token


@given(NAMES, st.lists(NAMES, min_size=1, max_size=4), st.integers(1, 5))
def test_items_that_stay_are_listed_once_whatever_comes_and_goes_between_pages(lasting, passing, size):
    listed, token = [], None
    while token != "":
        names, token = page(lasting | passing[len(listed) % len(passing)], page_size=size, page_token=token)
        assert len(names) == size or not token
        listed += names
    assert listed == sorted(set(listed))
    assert lasting <= set(listed)


@pytest.mark.parametrize(("asked", "size"), [(0, 100), (7, 7), (5000, 1000)])
def test_the_size_has_a_default_and_a_limit(asked, size):
    assert Pager(ListNodesRequest(page_size=asked)).size == size


def test_a_negative_size_is_refused():
    with pytest.raises(InvalidArgumentError, match="page_size is -1"):
        page("", page_size=-1)


def test_a_full_last_page_has_no_token():
    assert page("ab", page_size=2) == (["a", "b"], "")


def test_large_items_shorten_the_page():
    nodes, token = Pager(ListNodesRequest()).take((name, Node(host_id="x" * MAX_PAGE_BYTES)) for name in "ab")
    assert (len(nodes), page("ab", page_token=token)) == (1, (["b"], ""))


def test_a_token_works_with_another_size_but_no_other_filter_or_call():
    _, token = page("abc", page_size=1)
    assert page("abc", page_size=9, page_token=token) == (["b", "c"], "")
    for request in (ListNodesRequest(page_token=token, selector="a=b"), ListDevicesRequest(page_token=token)):
        with pytest.raises(InvalidArgumentError, match="page_token"):
            Pager(request)


@given(st.text(min_size=1))
def test_a_made_up_token_is_refused(token):
    with pytest.raises(InvalidArgumentError, match="page_token"):
        page("abc", page_token=token)
