import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise.facts.names import check_labels
from rackwise.v1.facility_pb2 import Domain
from rackwise_facility.netbox import Feed, FeedError, label_value, plan_import, rack_watts
from rackwise_server.files.netbox import read_feed_file
from tests.public_data import public_data


def feed(name="A", watts=1000, **fields):
    usual = {"line": 2, "site": "fra", "panel": "East", "location": "", "rack": "", "redundant": False}
    return Feed(name=name, watts=watts, status="active" if watts else "offline", **usual | fields)


def with_nodes(*names):
    return [Domain(name=name, nodes=1) for name in names]


def caps(plan):
    return {budget.domain: budget.cap_watts for budget in plan.budgets}


@pytest.mark.parametrize(
    ("primary", "redundant", "watts"),
    [
        ([5], [5], 5),
        ([5], [3], 3),
        ([3], [5], 3),
        ([5, 5], [5, 5], 10),
        ([5, 5], [5], 10),
        ([], [5, 5], 5),
        ([5, 5], [], 10),
        ([5], [0], 5),
        ([0], [4], 4),
        ([0], [0], 0),
    ],
)
def test_a_rack_holds_after_losing_a_feed(primary, redundant, watts):
    feeds = [feed(watts=each) for each in primary] + [feed(watts=each, redundant=True) for each in redundant]
    assert rack_watts(feeds) == watts


def test_the_demo_data_does_not_double_its_racks():
    feeds = read_feed_file(public_data("facility/netbox_power_feeds_DERIVED.csv")).feeds
    plan = plan_import(feeds, with_nodes("site:mdf", *{f"rack:mdf/{each.rack.lower()}" for each in feeds}))
    assert (len(plan.budgets), set(caps(plan).values()), plan.warnings) == (48 + 24, {3520}, [])
    assert {"pdu:mdf/P1-1A", "rack:mdf/r101"} <= caps(plan).keys()


def test_feeds_of_one_name_get_their_panels_name_whatever_their_status():
    feeds = [feed(), feed("a", 0, panel="West"), feed(site="ams"), feed("B/2 (new)")]
    assert list(caps(plan_import(feeds, [], force=True))) == ["pdu:fra/East.A", "pdu:ams/A", "pdu:fra/B-2 -new-"]


def test_a_file_of_one_panel_keeps_the_longer_name_that_the_fleet_has():
    assert list(caps(plan_import([feed()], with_nodes("pdu:fra/east.a")))) == ["pdu:fra/east.a"]


@given(st.text(min_size=1, max_size=30).filter(str.strip))
def test_any_name_becomes_a_label_value(name):
    value = label_value(name)
    check_labels("labels", {"pdu": value})
    assert "," not in value


def test_location_tells_racks_apart():
    feeds = [feed("A", 1, rack="R1", location="Row 1"), feed("B", 2, rack="R1", location="Row 2")]
    both = with_nodes("rack:FRA/a/1/r1", "rack:FRA/a/row-2/r1", "rack:ams/a/1/r1")
    assert [each.rack_domain for each in plan_import(feeds, both).placed] == ["rack:FRA/a/1/r1", "rack:FRA/a/row-2/r1"]
    assert [each.rack_domain for each in plan_import(feeds, both[1:]).placed] == ["", "rack:FRA/a/row-2/r1"]


@pytest.mark.parametrize(
    ("feeds", "domains", "cause"),
    [
        ([feed("A/1"), feed("A#1")], [], "would both be pdu:fra/East.A-1"),
        ([feed(), feed(panel="West"), feed("East.A")], [], "would both be pdu:fra/East.A"),
        ([feed(rack="r1"), feed("B", rack="R1")], ["rack:fra/r1"], "would both be rack:fra/r1"),
        ([feed(rack="r1")], ["rack:fra/a/r1", "rack:fra/b/r1"], "could be rack:fra/a/r1 or rack:fra/b/r1"),
        ([feed(rack="r1"), feed("B", rack="r1", location="a")], ["rack:fra/a/r1"], "has no location here"),
        ([feed("Ab")], ["pdu:fra/ab", "pdu:fra/AB"], "could be pdu:fra/AB or pdu:fra/ab"),
        ([feed("A" * 129)], [], "the limit is 128"),
        ([feed(rack="r2")], ["pdu:fra/A", "rack:fra/a/r02"], "no node is in rack:fra/r2; did you mean rack:fra/a/r02"),
        ([feed("P-01", rack="r1")], ["pdu:fra/p1", "rack:fra/r1"], "did you mean pdu:fra/p1"),
        (
            [feed(site="fr", rack="r1")],
            ["pdu:fra/A", "rack:fra/r1"],
            "any other feed or rack.*did you mean rack:fra/r1",
        ),
    ],
)
def test_nothing_is_merged_or_guessed(feeds, domains, cause):
    with pytest.raises(FeedError, match=cause):
        plan_import(feeds, with_nodes(*domains))


def test_racks_without_nodes_are_called_out_in_bounded_number():
    plan = plan_import([feed(f"F{n}", rack=f"r{n}") for n in range(1, 26)], with_nodes("rack:fra/a/1/r01"), force=True)
    assert not [domain for domain in caps(plan) if domain.startswith("rack:")]
    assert plan.warnings[0].endswith("'fra/r1', so it gets no budget; did you mean rack:fra/a/1/r01?")
    assert plan.warnings[20:] == ["5 more racks match no node"]


@pytest.mark.parametrize(
    ("feeds", "warning"),
    [
        ([("A", 1, False), ("B", 1, False)], "sum of 2 primary feeds"),
        ([("A", 1, False), ("B", 0, True)], "only one active feed"),
        ([("A", 1, False), ("B", 1, True), ("C", 1, False), ("D", 1, True)], "add a location column"),
    ],
)
def test_a_doubtful_rack_is_called_out(feeds, warning):
    feeds = [feed(name, watts, rack="r1", redundant=redundant) for name, watts, redundant in feeds]
    [only] = plan_import(feeds, with_nodes("rack:fra/r1")).warnings
    assert warning in only


def test_a_feed_that_is_not_active_loses_its_budget_and_so_does_a_rack_without_any():
    feeds = [feed("A", 0, rack="r1"), feed("B", 0, rack="r1"), feed("C", rack="r2"), feed("D", 0, rack="r2")]
    plan = plan_import(feeds, with_nodes("rack:fra/r1", "rack:fra/r2", "pdu:fra/C", "pdu:fra/D"))
    assert caps(plan) == {"pdu:fra/C": 1000, "pdu:fra/D": 1, "rack:fra/r1": 1, "rack:fra/r2": 1000}
    assert [each.domain for each in plan.supplies if each.off] == ["pdu:fra/D", "rack:fra/r1"]


def test_full_width_letters_match_plain_ones():
    wide = feed("\N{FULLWIDTH LATIN CAPITAL LETTER A}", rack="r\N{FULLWIDTH DIGIT ONE}")
    assert list(caps(plan_import([wide], with_nodes("pdu:fra/a", "rack:fra/r1")))) == ["pdu:fra/a", "rack:fra/r1"]
