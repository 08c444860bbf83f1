"""Jobs on several nodes, keep_within, and spread."""

from rackwise_scheduler.planner.power.draw import PowerRates
from rackwise_scheduler.planner.power.ledger import Limit
from tests.scheduler.planner.builders import fits, grant, grant_all, node, plan, planner_of, refusal, want

WITHIN_RACK = {"keep_within": "rack"}


def rack_of(name, count, gpus=8, **labels):
    return [node(f"{name}{index}", gpus, labels={"rack": name} | labels) for index in range(count)]


def names(placements):
    return sorted(placement.node for placement in placements)


def test_a_jobs_own_shards_count_against_a_budget_and_a_refusal_books_none():
    planner = planner_of(*rack_of("a", 3))
    planner.update.set_limit("rack:a", Limit(12_000))
    refused = plan(planner, want(8), nodes=3)
    assert refused.progress == "it needs 3 nodes, and only 2 can take a shard"
    assert "rack:a has 11.2 kW in use" in refused.rejections[0].example.message
    assert (planner.fleet.power.used_watts("rack:a"), planner.fleet.usage.shares) == (0, {})
    assert names(grant_all(planner, want(8), nodes=2)) == ["a0", "a1"]


def test_each_shard_has_a_node_of_its_own():
    rejection = refusal(planner_of(node("a"), node("b"), node("tiny", 0)), want(1), nodes=3)
    assert (rejection.cause.reason, rejection.example.need, rejection.example.have) == ("TOO_FEW_NODES", 3, 2)


def test_less_hungry_nodes_are_found_when_the_preferred_ones_use_up_the_budget():
    site = {"site": "s"}
    planner = planner_of(
        node("hot", 1, labels=site), *(node(name, 2, labels=site, power_limit_watts=400) for name in "xy")
    )
    planner.update.set_limit("site:s", Limit(800))
    assert names(grant_all(planner, want(1), nodes=2)) == ["x", "y"]


def test_keep_within_tries_the_domain_with_the_most_candidates_first():
    planner = planner_of(*rack_of("a", 2), *rack_of("b", 3), *rack_of("c", 4, gpus=1))
    assert names(grant_all(planner, want(8, shard=WITHIN_RACK), nodes=2)) == ["b0", "b1"]
    assert names(grant_all(planner, want(8, shard=WITHIN_RACK), nodes=2)) == ["a0", "a1"]


def test_keep_within_moves_on_from_a_domain_that_lacks_the_power_for_all_the_shards():
    planner = planner_of(*rack_of("a", 2), *rack_of("b", 3))
    planner.update.set_limit("rack:b", Limit(6000))
    assert names(grant_all(planner, want(8, shard=WITHIN_RACK), nodes=2)) == ["a0", "a1"]


def test_racks_of_one_name_in_two_rooms_are_two_racks():
    planner = planner_of(*(node(room, labels={"room": room, "rack": "r1"}) for room in "ab"))
    assert refusal(planner, want(shard=WITHIN_RACK), nodes=2).cause.reason == "NO_DOMAIN_HAS_ROOM"


def test_any_label_can_hold_a_job_together_and_nodes_without_it_are_told_apart():
    planner = planner_of(node("a", labels={"fabric": "x"}), node("b", labels={"fabric": "x,y"}), node("c"))
    within = want(8, shard={"keep_within": "fabric"})
    assert names(grant_all(planner, within, nodes=2)) == ["a", "b"]
    lacking = plan(planner, within).rejections[-1]
    assert (lacking.cause.reason, lacking.example.message) == (
        "LABEL_MISSING",
        "node c has no fabric label, which keep_within needs",
    )


def test_a_group_takes_other_racks_and_pdus_first_and_then_other_nodes():
    planner = planner_of(*rack_of("a", 2, pdu="p1"), *rack_of("b", 1, pdu="p1"), *rack_of("c", 1, pdu="p2"))
    assert [grant(planner, want(), spread_group="g").node for _ in range(4)] == ["a0", "c0", "b0", "a1"]


def test_spread_comes_before_packing_and_is_never_a_filter():
    planner = planner_of(node("a", 2), node("b", 1, memory_mib=100))
    big = want(min_memory_mib=1000)
    assert [grant(planner, big, spread_group="g").node for _ in range(2)] == ["a", "a"]
    planner = planner_of(node("a"), node("b"))
    assert [grant(planner, want(), spread_group=group).node for group in "ggh"] == ["a", "b", "a"]


def test_cores_count_at_their_rate():
    planner = planner_of(*rack_of("a", 1), rates=PowerRates(core_milliwatts=2500))
    planner.update.set_limit("rack:a", Limit(720))
    assert not fits(planner, want(cpu_milli=8001))
    assert grant(planner, want(cpu_milli=8000)).host_watts == 20
