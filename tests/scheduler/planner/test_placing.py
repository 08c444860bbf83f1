from dataclasses import replace

import pytest

from rackwise.limits import MAX_DEVICES_PER_NODE, MAX_MPS_CLIENTS
from rackwise_scheduler.planner.model.demand import DeviceDemand, ShardDemand
from rackwise_scheduler.planner.search.rankings import MAX_SHAPES
from tests.scheduler.planner.builders import card, fits, grant, node, plan, planner_of, refusal, uuids, want


def test_the_fullest_node_that_fits_is_filled_first_and_names_break_ties():
    planner = planner_of(node("c"), node("b"), node("a"))
    assert [grant(planner, want(count)).node for count in (6, 3, 2, 5)] == ["a", "b", "a", "b"]


def test_the_smallest_memory_that_will_do_beats_a_tighter_node():
    planner = planner_of(node("big", 1), node("mid", 8, memory_mib=40_000), node("small", 8, memory_mib=16_000))
    assert grant(planner, want(min_memory_mib=20_000)).node == "mid"
    assert grant(planner, want()).node == "big"


def test_a_mixed_node_gives_its_smallest_cards_that_will_do():
    cards = [
        card("big"),
        card("mid", memory_mib=40_000),
        card("small", memory_mib=16_000),
        card("mid2", memory_mib=40_000),
    ]
    assert uuids(grant(planner_of(node("n", cards=cards)), want(2, min_memory_mib=20_000))) == ["mid", "mid2"]


def test_a_share_goes_to_the_card_with_the_least_memory_that_holds_it():
    planner = planner_of(node("big", 1), node("small", 1, memory_mib=24_000))
    assert [grant(planner, want(memory_mib=mib)).node for mib in (10_000, 20_000, 14_000)] == ["small", "big", "small"]


@pytest.mark.parametrize(
    ("asked", "compute_milli", "memory_mib"),
    [({"compute_milli": 250}, 250, 20_000), ({"memory_mib": 8000}, 100, 8000), ({"memory_mib": 1}, 1, 1)],
)
def test_the_part_of_a_share_that_is_left_out_follows_in_proportion_and_is_never_zero(asked, compute_milli, memory_mib):
    (share,) = grant(planner_of(node("n", 1)), want(**asked)).devices
    assert (share.compute_milli, share.memory_mib) == (compute_milli, memory_mib)


def test_shares_that_add_up_to_a_card_fill_it_exactly():
    planner = planner_of(node("n", 1, memory_mib=81_559))
    for milli in (333, 333, 334):
        grant(planner, want(compute_milli=milli))
    assert not fits(planner, want(compute_milli=1))


def test_the_drivers_share_is_not_granted():
    planner = planner_of(node("n", 1, memory_mib=15_360 - 450))
    first = grant(planner, want(memory_mib=7680))
    example = refusal(planner, want(memory_mib=7680)).example
    assert (example.need, example.have, example.unit) == (7680, 7230, "MiB")
    planner.update.unbook(first)
    assert uuids(grant(planner, want(memory_mib=7455))) == uuids(grant(planner, want(memory_mib=7455)))


def test_a_card_of_unknown_memory_is_shared_by_compute_only():
    planner = planner_of(node("n", 1, memory_mib=None))
    assert grant(planner, want(compute_milli=500)).devices[0].memory_mib is None
    assert "memory of n-0 is unknown" in refusal(planner, want(memory_mib=1)).example.message


def test_shared_and_whole_jobs_never_meet_on_a_card():
    planner = planner_of(node("n", 2))
    whole, share = grant(planner, want()), grant(planner, want(compute_milli=10))
    assert uuids(whole) != uuids(share)
    assert refusal(planner, want()).cause.reason == "GPUS_IN_USE"
    assert refusal(planner, want(2, compute_milli=10)).cause.reason == "GPUS_IN_USE"


def test_mps_takes_only_so_many_jobs_on_a_card():
    planner = planner_of(node("n", 1))
    for _ in range(MAX_MPS_CLIENTS):
        grant(planner, want(compute_milli=1))
    assert refusal(planner, want(compute_milli=1)).cause.reason == "MPS_CLIENT_LIMIT"


def test_pinned_devices_come_together_or_not_at_all_and_the_reason_names_the_held_one():
    planner = planner_of(node("a"), node("b"))
    grant(planner, want(uuids=("b-3",)))
    rejection = refusal(planner, want(2, uuids=("b-4", "b-3")))
    assert (rejection.cause.reason, rejection.example.subject) == ("GPUS_IN_USE", "b-3")
    assert uuids(grant(planner, want(2, uuids=("b-4", "b-7")))) == ["b-4", "b-7"]
    assert "nowhere is not in the fleet" in refusal(planner, want(uuids=("nowhere",))).example.message
    assert "b-0 is in node b" in refusal(planner, want(2, uuids=("a-0", "b-0"))).example.message


def test_a_cpu_only_job_books_the_host_and_no_card():
    planner = planner_of(node("n", 1))
    assert grant(planner, want(0, cpu_milli=60_000, host_memory_mib=1000)).devices == ()
    example = refusal(planner, want(cpu_milli=5000)).example
    assert (example.need, example.have) == (5000, 4000)


def test_a_request_that_can_use_any_card_leaves_the_only_h100_to_the_one_that_needs_it():
    planner = planner_of(node("n", cards=[card("h"), card("t", "T4")]))
    picky = DeviceDemand("train", 1, models=("H100",))
    assert refusal(planner, ShardDemand((picky, replace(picky, name="too")))).cause.reason == "REQUESTS_OVERLAP"
    placement = grant(planner, ShardDemand((DeviceDemand("any", 1), picky)))
    assert [(share.request, share.uuid) for share in placement.devices] == [("any", "t"), ("train", "h")]


def linked(islands, size):
    def scores(index):
        return {f"g{peer}": 600 if peer % islands == index % islands else 100 for peer in range(size) if peer != index}

    return node("n", cards=[card(f"g{index}", link_scores=scores(index)) for index in range(size)])


def test_a_job_gets_the_best_connected_set():
    planner = planner_of(linked(islands=2, size=8))
    assert uuids(grant(planner, want())) == ["g0"]
    assert uuids(grant(planner, want(4))) == ["g1", "g3", "g5", "g7"]


def test_a_node_with_too_many_sets_to_try_still_gives_one_island():
    assert {int(uuid[1:]) % 2 for uuid in uuids(grant(planner_of(linked(islands=2, size=16)), want(8)))} == {0}


def test_renumbering_and_lost_cards_change_no_owner():
    original = node("n", 8)
    planner = planner_of(original)
    held = grant(planner, want(4))
    planner.update.set_node(replace(original, devices=original.devices[::-1][:6], labels={"rack": "r2"}))
    assert not fits(planner, want(5))
    assert set(uuids(grant(planner, want(4)))).isdisjoint(uuids(held))
    planner.update.set_node(original)
    assert not fits(planner, want())


def test_foreign_memory_is_not_offered_and_the_refusal_names_it():
    planner = planner_of(node("n", 1, foreign_processes=1, foreign_memory_mib=40_960))
    for demand in (want(), want(memory_mib=61_440)):
        rejection = refusal(planner, demand)
        assert rejection.cause.reason == "FOREIGN_USE"
        assert "did not grant use 40960 MiB" in rejection.example.message
    assert uuids(grant(planner, want(memory_mib=30_000))) == ["n-0"]


def test_a_refusal_counts_every_node_once_and_blames_the_closest():
    planner = planner_of(
        node("few", 1),
        node("other", model="T4"),
        replace(node("silent"), silent=True),
        replace(node("retired"), retired=True),
        node("marked"),
    )

    planner.update.set_node_offline("marked", "new fan")
    result = plan(planner, want(2, models=("H100",)))
    assert result.nodes == 4
    assert [(each.cause.reason, each.nodes, each.cause.waiting_could_help) for each in result.rejections] == [
        ("NODE_OFFLINE", 1, True),
        ("NODE_SILENT", 1, True),
        ("MODEL_MISMATCH", 1, False),
        ("TOO_FEW_GPUS", 1, False),
    ]
    assert result.rejections[0].example.message == "node marked is offline (new fan)"


def test_an_empty_fleet_and_unknown_allowed_nodes_are_explained():
    assert refusal(planner_of(), want()).cause.reason == "NO_NODES"
    assert refusal(planner_of(node("n")), want(), ["elsewhere"]).cause.reason == "NODE_NOT_ALLOWED"


def test_requests_that_all_differ_do_not_grow_the_cache_for_ever():
    planner = planner_of(node("n"))
    for cpu_milli in range(1, MAX_SHAPES + 50):
        assert fits(planner, want(cpu_milli=cpu_milli))
    assert len(planner._search.rankings) == MAX_SHAPES


def test_the_last_card_of_the_largest_node_can_be_had():
    planner = planner_of(node("n", MAX_DEVICES_PER_NODE))
    assert len(grant(planner, want(MAX_DEVICES_PER_NODE - 2)).devices) == MAX_DEVICES_PER_NODE - 2
    assert [uuids(grant(planner, want())) for _ in range(2)] == [["n-62"], ["n-63"]]


def test_a_repeated_refusal_tells_what_has_since_become_of_a_pinned_card():
    planner, pinned = planner_of(node("a"), node("b")), want(2, uuids=("a-0", "b-0"))
    assert "b-0 is in node b" in refusal(planner, pinned).example.message
    planner.update.set_node(node("b", retired=True))
    assert "b-0 is retired" in refusal(planner, pinned, ["a"]).example.message
    assert "b-0 is retired" in plan(planner, pinned).rejections[-1].example.message


@pytest.mark.parametrize("records", [64, 66, 256])
@pytest.mark.parametrize("of_request", [{}, {"compute_milli": 600}, {"min_memory_mib": 1}])
def test_cards_that_come_after_many_retired_ones_are_granted(records, of_request):
    cards = [card(f"c{slot}", retired=slot < records - 4) for slot in range(records)]
    planner = planner_of(node("old", cards=cards), node("other", 1))
    granted = [uuids(grant(planner, want(count, **of_request))) for count in (2, 1, 1, 1)]
    assert list(map(len, granted)) == [2, 1, 1, 1]
    assert {uuid for each in granted for uuid in each} == {"other-0", *(each.uuid for each in cards[-4:])}
    assert not fits(planner, want(**of_request))
