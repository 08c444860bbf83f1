from dataclasses import replace

from rackwise_scheduler.planner.power.draw import PowerRates
from rackwise_scheduler.planner.power.ledger import Limit
from tests.scheduler.planner.builders import card, fits, grant, node, planner_of, refusal, uuids, want

R1 = {"site": "fra", "rack": "r1"}


def capped(limit_watts, *nodes, domain="rack:fra/r1"):
    planner = planner_of(*nodes)
    planner.update.set_limit(domain, Limit(limit_watts))
    return planner


def test_a_rack_is_filled_to_its_limit_and_not_a_watt_past():
    planner = capped(3100, node("a", labels=R1, idle_watts=500), node("b", labels=R1, idle_watts=500))
    held = grant(planner, want(3))
    example = refusal(planner, want()).example
    assert (example.subject, example.need, example.have) == ("rack:fra/r1", 700, 0)
    planner.update.unbook(held)
    planner.update.set_limit("rack:fra/r1", Limit(3099))
    assert not fits(planner, want(3))


def test_a_job_moves_on_to_a_looser_node_in_a_rack_with_headroom():
    planner = capped(700, node("a", 2, labels=R1), node("b", 8, labels={"site": "fra", "rack": "r2"}))
    assert [grant(planner, want()).node for _ in range(2)] == ["a", "b"]


def test_every_domain_above_a_node_counts():
    planner = capped(1400, node("a", 1, labels=R1), node("b", labels={"site": "fra", "rack": "r2"}), domain="site:fra")
    grant(planner, want())
    grant(planner, want())
    assert refusal(planner, want()).example.subject == "site:fra"


def test_a_shared_card_counts_once_and_in_full():
    planner = capped(700, node("a", labels=R1))
    shares = [grant(planner, want(compute_milli=400)) for _ in range(2)]
    assert refusal(planner, want(compute_milli=400)).cause.reason == "POWER_LIMIT"
    planner.update.unbook(shares[0])
    assert planner.fleet.power.used_watts("rack:fra/r1") == 700
    planner.update.unbook(shares[1])
    assert planner.fleet.power.used_watts("rack:fra/r1") == 0


def test_a_frugal_card_is_taken_where_the_preferred_one_would_not_fit():
    planner = capped(100, node("a", labels=R1, cards=[card("hot"), card("cool", "T4", power_limit_watts=70)]))
    assert uuids(grant(planner, want())) == ["cool"]


def test_relabelling_a_node_takes_its_draw_along():
    before = node("a", labels=R1, idle_watts=100)
    planner = planner_of(before)
    grant(planner, want(2))
    planner.update.set_node(replace(before, labels={"site": "fra", "rack": "r2"}))
    assert [planner.fleet.power.used_watts(name) for name in ("rack:fra/r1", "rack:fra/r2", "site:fra")] == [
        0,
        1500,
        1500,
    ]


def test_a_held_card_whose_limit_rises_counts_at_the_new_limit():
    planner = planner_of(node("a", 1, labels=R1, power_limit_watts=300))
    grant(planner, want())
    planner.update.set_node(node("a", 1, labels=R1, power_limit_watts=700))
    assert planner.fleet.power.used_watts("rack:fra/r1") == 700


def test_a_card_of_unknown_draw_counts_at_the_default_unless_that_is_0():
    for default_watts, used_watts in ((None, 1200), (250, 250), (0, 0)):
        planner = planner_of(rates=PowerRates(default_watts))
        planner.update.set_node(node("a", labels=R1, power_limit_watts=None))
        assert grant(planner, want()).devices[0].power_watts == (used_watts or None)
        assert planner.fleet.power.used_watts("rack:fra/r1") == used_watts


def test_a_card_in_foreign_use_draws_power_and_can_be_adopted_past_the_limit():
    planner = capped(100, node("a", labels=R1, cards=[card("busy", foreign_processes=1), card("idle")]))
    assert planner.fleet.power.used_watts("rack:fra/r1") == 700
    grant(planner, want(uuids=("busy",), shard={"adopting": True}))
    assert refusal(planner, want(uuids=("idle",), shard={"adopting": True})).cause.reason == "POWER_LIMIT"
