import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise import InvalidArgumentError
from rackwise.facts.domains import LOCATION_LEVELS, check_location, domains_of

PLACES = st.fixed_dictionaries(dict.fromkeys(LOCATION_LEVELS, st.sampled_from("ab")))


@pytest.mark.parametrize(
    ("labels", "domains"),
    [
        ({"tier": "spot"}, ()),
        ({"rack": "r1", "pdu": "p1"}, ("rack:r1", "pdu:p1")),
        ({"rack": "r1", "site": "fra", "pdu": "p1,p2,p1"}, ("site:fra", "rack:fra/r1", "pdu:fra/p1", "pdu:fra/p2")),
        ({"site": "s", "room": "m", "row": "w", "rack": "k"}, ("site:s", "room:s/m", "row:s/m/w", "rack:s/m/w/k")),
    ],
)
def test_labels_give_domains_outermost_first(labels, domains):
    assert domains_of(labels) == domains


@given(PLACES, PLACES)
def test_two_nodes_share_a_domain_only_if_they_share_all_above_it(one, other):
    for depth, (mine, theirs) in enumerate(zip(domains_of(one), domains_of(other), strict=True), 1):
        assert (mine == theirs) == all(one[level] == other[level] for level in LOCATION_LEVELS[:depth])


def test_a_node_has_several_pdus_but_one_rack():
    with pytest.raises(InvalidArgumentError, match=r"labels\[rack\] has several values"):
        check_location("labels", {"pdu": "p1,p2", "rack": "r1,r2"})
