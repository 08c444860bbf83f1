"""The checker bites on feeds, holds, declared and capped watts, jobs on several nodes, and alarms."""

import pytest

from rackwise.v1 import allocation_pb2 as pb
from tests.checker.story import RACK, Story

CAPPABLE = {"power_cappable": True, "min_power_limit_watts": 100}


def declared(watts):
    return {"power_watts": watts, "power_basis": pb.POWER_BASIS_DECLARED}


def capped(watts):
    return {"power_watts": watts, "power_cap_watts": watts, "power_basis": pb.POWER_BASIS_CAPPED}


@pytest.fixture
def story():
    return Story()


@pytest.mark.parametrize(
    ("feeds", "neighbours_feeds", "down", "worst_watts"),
    [
        ("p1", "p2", None, 400),
        ("p1,p2", "p2", None, 400),
        ("p1,p2,p3", "p2", None, 200),
        ("p1,p2,p3", "p2", "p3", 400),
        ("p1,p2", "p1,p3", None, 450),
        ("p1,p2", "p1,p3", "p3", 500),
    ],
)
def test_a_pdu_is_judged_after_the_worst_loss_of_one_other(story, feeds, neighbours_feeds, down, worst_watts):
    story.report(labels={"pdu": feeds})
    story.report(name="neighbour", devices=[], labels={"pdu": neighbours_feeds})
    story.fact(outage={"domain": f"pdu:{down}"})
    story.budget("pdu:p1", worst_watts - 1)
    story.budget("pdu:p1", worst_watts)
    granted = story.grant("x")
    assert story.is_sound()
    granted.basis.facility_revision -= 1
    assert f"takes pdu:p1 to {worst_watts} W" in story.violation()


def test_only_a_grant_on_a_node_with_no_feed_left_is_found(story):
    story.budget("pdu:fra/p1", 1)
    story.fact(outage={"domain": "pdu:fra/p1"})
    story.grant("x", share=(1, 1))
    story.fact(outage={"domain": "pdu:fra/p2"})
    story.grant("y", share=(1, 1))
    story.fact(removed=True, outage={"domain": "pdu:fra/p2"})
    story.fact(meter_update={"meters": 1})
    story.grant("z", share=(1, 1))
    assert "t/y (id1) is on n, whose feeds are all down" in story.violation()


@pytest.mark.parametrize(
    ("start", "end", "in_force"), [(0, 0, True), (1000, 1001, True), (1001, 0, False), (0, 1000, False)]
)
def test_a_grant_is_found_from_a_holds_start_until_its_end(story, start, end, in_force):
    times = {"start_time": {"seconds": start}, "end_time": {"seconds": end} if end else None}
    story.fact(hold={"domain": "pdu:fra/p2", **times})
    story.grant("x")
    assert story.is_sound() != in_force


def test_lifting_one_of_a_domains_holds_leaves_the_other(story):
    first, second = ({"domain": "site:fra", "start_time": {"seconds": start}} for start in (1, 2))
    story.fact(hold=first)
    story.fact(hold=second)
    story.fact(removed=True, hold=second)
    story.grant("x")
    story.fact(removed=True, hold=first)
    story.grant("y", "b")
    assert "t/x (id0) is on n, in site:fra, which is on hold" in story.violation()


@pytest.mark.parametrize(
    ("card", "grant", "watts"),
    [
        ({}, {"power": declared(50), "power_watts": 50}, 150),
        ({}, {"power": declared(900), "power_watts": 900}, 1000),
        (CAPPABLE, {"power": capped(200), "min_gpu_watts": 200}, 300),
        ({}, {"host_watts": 7}, 407),
        ({"power_limit_watts": None}, {}, 400),
        ({}, {"adopted": True}, 400),
    ],
)
def test_a_grant_counts_the_watts_that_it_books(story, card, grant, watts):
    story.report(card=card)
    story.budget("site:fra", watts - 1)
    story.grant("x", **grant)
    assert f"takes site:fra to {watts} W" in story.violation()


def test_a_limit_raised_under_a_job_counts_for_the_next(story):
    story.grant("x")
    story.report(card={"power_limit_watts": 301})
    story.budget("site:fra", 700)
    story.grant("y", "b")
    assert "701 W" in story.violation()


@pytest.mark.parametrize(("metered_from", "sound"), [(0, True), (1, False)])
def test_adopting_over_a_budget_is_sound_only_if_a_meter_had_read_the_card(story, metered_from, sound):
    story.budget("site:fra", 1)
    story.history.metered_from["a"] = metered_from
    story.grant("x", adopted=True)
    story.history.allocations[-1].allocation.revision = 1
    assert story.is_sound() == sound


def test_adopting_a_card_that_already_draws_is_sound_over_a_budget(story):
    story.report(card={"foreign_use": {"processes": 1}})
    story.budget("site:fra", 1)
    story.grant("x", adopted=True)
    assert story.is_sound()


@pytest.mark.parametrize(
    ("card", "grant", "problem"),
    [
        ({}, {"power": {}}, "books 0 W for a, whose limit is 300 W"),
        ({}, {"power": declared(50)}, "declared none"),
        ({}, {"power": declared(50), "power_watts": 51}, "but declared 51 W"),
        ({}, {"power": declared(50), "power_watts": 50, "share": (1, 1)}, "which it shares"),
        ({}, {"power": capped(200), "min_gpu_watts": 200}, "does not allow it"),
        (CAPPABLE, {"power": capped(200)}, "only full power"),
        (CAPPABLE, {"power": capped(200), "min_gpu_watts": 201}, "least of 201 W"),
        (CAPPABLE, {"power": capped(99), "min_gpu_watts": 50}, "least of 100 W"),
        (CAPPABLE, {"power": capped(200) | {"power_cap_watts": None}, "min_gpu_watts": 200}, "without a cap"),
    ],
)
def test_watts_that_the_job_has_no_right_to_are_found(story, card, grant, problem):
    story.report(card=card)
    story.grant("x", **grant)
    assert problem in story.violation()


def test_a_shard_whose_watts_do_not_add_up_is_found(story):
    story.grant("x").shards[0].host_watts = 5
    assert "its parts come to 305 W" in story.violation()


def lower_cap(story, allocation, watts, shard_state="CLAIMED"):
    lowered = story.move(allocation, "ACTIVE", shard_state)
    lowered.shards[0].caps_pending, lowered.shards[0].devices[0].power_cap_watts = True, watts
    return lowered


def confirm_cap(story, allocation, watts):
    confirmed = story.move(allocation, "ACTIVE", "CLAIMED")
    confirmed.shards[0].caps_pending = False
    confirmed.shards[0].devices[0].MergeFrom(pb.DeviceGrant(**capped(watts)))


def test_a_lowered_cap_frees_its_watts_only_once_it_is_confirmed(story):
    story.budget("site:fra", 600)
    lowered = lower_cap(story, story.grant("x"), 200)
    story.move(story.grant("early", "b"), "RELEASED", "FREED")
    confirm_cap(story, lowered, 200)
    story.grant("late", "b")
    assert "t/early (id2) takes site:fra to 700 W" in story.violation()


@pytest.mark.parametrize(
    ("watts", "shard_state", "problem"),
    [(199, "CLAIMED", "past its least"), (251, "CLAIMED", "raises the cap"), (0, "BOOKED", "raises the cap")],
)
def test_a_wrong_change_of_cap_is_found(story, watts, shard_state, problem):
    story.report(card=CAPPABLE)
    lower_cap(story, story.grant("x", power=capped(250), min_gpu_watts=200), watts, shard_state)
    assert problem in story.violation()


def test_a_booking_lowered_without_the_nodes_word_is_found(story):
    confirm_cap(story, story.grant("x"), 200)
    assert "a cap that its node has confirmed" in story.violation()


@pytest.mark.parametrize(
    ("key", "labels", "within"),
    [
        ("rack", RACK, True),
        ("rack", RACK | {"room": "b"}, False),
        ("pdu", RACK | {"pdu": "p2,p3"}, True),
        ("pdu", RACK | {"site": "ams"}, False),
        ("fabric", {"fabric": "ib1"}, True),
        ("fabric", {"fabric": "ib2"}, False),
        ("row", RACK, False),
    ],
)
def test_a_job_that_leaves_the_label_it_keeps_within_is_found(story, key, labels, within):
    story.report(labels=RACK | {"fabric": "ib1"})
    story.report(name="other", devices=[], labels=labels)
    story.grant("x", "", nodes=2, keep_within=key).shards.add(node="other", state=pb.SHARD_STATE_BOOKED)
    assert story.is_sound() == within


@pytest.mark.parametrize(
    ("fields", "racks", "words"),
    [
        ({"segment_nodes": 2, "segment_within": "rack"}, "aabb", ""),
        ({"segment_nodes": 2, "segment_within": "rack"}, "aaab", "from rank 2, that is not within one rack"),
        ({"segment_nodes": 2, "segment_within": "rack"}, "abaa", "from rank 0"),
        ({"segment_nodes": 4, "segment_within": "switch"}, "aaaa", "not within one switch"),
        ({"prefer_within": ["rack"]}, "abbc", ""),
        ({"prefer_within": ["rack"]}, "abba", "ranks are apart"),
    ],
)
def test_a_broken_segment_and_ranks_out_of_order_are_found(story, fields, racks, words):
    story.report(labels=RACK | {"rack": racks[0]})
    for rank in (1, 2, 3):
        story.report(name=f"n{rank}", devices=[], labels=RACK | {"rack": racks[rank]})
    shards = story.grant("x", "", nodes=4, **fields).shards
    for rank in (1, 2, 3):
        shards.add(node=f"n{rank}", state=pb.SHARD_STATE_BOOKED)
    assert words in story.violation() if words else story.is_sound()


def test_a_jobs_own_shards_count_together(story):
    story.report(name="other", devices=[])
    story.budget("rack:fra/r1", 219)
    shards = story.grant("x", "", nodes=2, host_watts=10).shards
    shards.add(node="other", state=pb.SHARD_STATE_BOOKED, host_watts=10, power_watts=10)
    assert "220 W" in story.violation()


@pytest.mark.parametrize("nodes", [2, 1])
def test_two_shards_on_one_node_are_found(story, nodes):
    story.grant("x", "", nodes=nodes).shards.add(node="n", state=pb.SHARD_STATE_BOOKED)
    assert f"not one on each of {nodes} nodes" in story.violation()


def test_alarms_share_the_schedulers_revisions(story):
    story.budget("site:fra", 1000, margin_percent=10)
    story.alarm("site:fra", 901, 900)
    story.alarm("site:fra", 901, 900, removed=True)
    story.alarm("site:fra", 950, 900)
    story.grant("x")
    assert story.is_sound()
    story.history.alarms.pop()
    assert story.violation() == "scheduler has revision 4 where 3 is due"


@pytest.mark.parametrize(
    ("alarms", "problem"),
    [
        ([(900, 900)], "which is within"),
        ([(901, 800)], "no budget gave it"),
        ([(901, 900), (902, 900)], "raised twice"),
        ([(901, 900, True)], "was not raised"),
    ],
)
def test_a_wrong_alarm_is_found(story, alarms, problem):
    story.budget("site:fra", 900)
    for alarm in alarms:
        story.alarm("site:fra", *alarm)
    assert problem in story.violation()
