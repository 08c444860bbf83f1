"""What the planner keeps up step by step is what it would work out afresh."""

import random
from dataclasses import replace

import numpy as np
import pytest

from rackwise.facts.selector import parse_selector
from rackwise_scheduler.planner import Limit, Pace, PoolFacts, Pools, Reading
from rackwise_scheduler.planner.index.spread_costs import SpreadCosts
from rackwise_scheduler.planner.model.decision import Placement
from tests.scheduler.planner.builders import fits, grant, node, plan, planner_of, want, without_rankings

SELECTORS = ["rack=r0", "rack in (r1,r2)", "rack!=r0,zone=a", "!zone", "zone"]


def racked(chance, index):
    labels = {"site": "s", "rack": f"r{chance.randrange(4)}", "pdu": ",".join(chance.sample("abcd", 2))}
    return node(f"n{index}", 4, labels=labels | chance.choice([{}, {"zone": "a"}, {"zone": "a,b"}]))


def random_pool(chance, name):
    members = chance.choice(
        [
            {"selector": parse_selector("", chance.choice(SELECTORS))},
            {"nodes": frozenset({f"n{ord(name) % 12}"})},
            {"uuids": frozenset({f"n{chance.randrange(12)}-{ord(name) % 4}"})},
        ]
    )
    return PoolFacts(name, **members, quantum_ms=chance.choice([50, 100]), tenant=chance.choice(["", "", "acme"]))


def by_card(planner):
    fleet, name_of = planner.fleet, {code: name for name, code in planner.fleet.pool_codes.items()}
    columns = fleet.columns
    return {
        uuid: (
            fleet.pool_of(uuid).name,
            name_of[columns.pool_code[place]],
            name_of[columns.node_pool_code[place[0]]],
            columns.device_flags[place],
            columns.free_time_ms[place],
        )
        for uuid, place in fleet.slot_of.items()
    }


@pytest.mark.parametrize("seed", range(6))
def test_changing_a_few_pools_leaves_every_card_as_setting_them_all_would(seed):
    chance, pools = random.Random(seed), {}
    nodes = [racked(chance, index) for index in range(12)]
    planner, last_pools = planner_of(*nodes), {}
    for _ in range(40):
        for name in chance.sample("pqrs", chance.randint(1, 2)):
            if not pools.pop(name, None) or chance.random() < 0.7:
                pools[name] = random_pool(chance, name)
        planner.update.set_pools(Pools(tuple(pools.values())))
        uuid = chance.choice(sorted(planner.fleet.slot_of))
        last_pools[uuid] = planner.fleet.pool_of(uuid).name
        planner.update.set_last_pool(uuid, last_pools[uuid])
        afresh = planner_of()
        afresh.update.set_pools(planner.fleet.pools)
        afresh.fleet.last_pools.update(last_pools)
        for each in nodes:
            afresh.update.set_node(each)
        assert by_card(planner) == by_card(afresh)
        for each in nodes:
            selecting = [pool for pool in pools.values() if pool.selector and pool.selector.matches(each.labels)]
            assert list(planner.fleet.pools.selecting(each)) == sorted(selecting, key=lambda pool: pool.name)


@pytest.mark.parametrize("seed", range(4))
def test_a_spread_groups_costs_follow_its_jobs_and_its_nodes(seed):
    chance, held = random.Random(seed), []
    planner = planner_of(*(racked(chance, index) for index in range(12)))
    for _ in range(120):
        if chance.random() < 0.05:
            planner.update.set_node(racked(chance, chance.randrange(14)))
        elif held and (chance.random() < 0.4 or not fits(planner, want())):
            planner.update.unbook(held.pop(chance.randrange(len(held))))
        else:
            held.append(grant(planner, want(), spread_group="g"))
        assert np.array_equal(planner.fleet.spread.of(planner.fleet, "g"), SpreadCosts().of(planner.fleet, "g"))


@pytest.mark.parametrize("seed", range(8))
def test_watts_that_are_set_aside_count_as_booking_them_would_and_the_quick_bound_is_never_higher(seed):
    chance = random.Random(seed)
    planner = planner_of(*(racked(chance, index) for index in range(12)))
    power, rows = planner.fleet.power, np.array(chance.sample(range(12), 5))
    for domain in chance.sample(sorted(power.rows_in), 5):
        planner.update.set_limit(domain, Limit(chance.randrange(8000, 20_000)))
    for _ in range(4):
        grant(planner, want(2))
    if seed % 2:
        planner.update.set_pdu_reading("pdu:s/a", Reading(chance.randrange(9000), 10**18))
    watts = np.array([chance.randrange(3000) for _ in rows])

    def headrooms():
        return [min(power.headroom_watts(row), 10**9) for row in range(12)]

    before = headrooms()
    with planner.what_if() as transaction:
        transaction.book(Placement(f"n{row}", (), 0, 0, int(each)) for row, each in zip(rows, watts, strict=True))
        booked = headrooms()
    with planner.what_if() as transaction:
        transaction.set_aside_watts(rows, watts)
        with planner.what_if() as inner:
            inner.book([replace(Placement("n0", (), 0, 0), host_watts=100)])
        assert headrooms() == booked != before
    assert headrooms() == before
    assert all(min(power.headroom_beside(row, rows, watts), 10**9) <= booked[row] for row in range(12))


@pytest.mark.parametrize("seed", range(8))
def test_a_grant_names_the_nodes_that_lack_power_as_a_fresh_look_would(seed):
    def short_of_power(of, demand):
        return [each.nodes for each in plan(of, demand).rejections if each.cause.reason == "POWER_LIMIT"]

    chance, held, seen = random.Random(seed), [], set()
    planner = planner_of(*(racked(chance, index) for index in range(12)))
    places = sorted(domain for domain in planner.fleet.power.rows_in if not domain.startswith("pdu"))
    for _ in range(200):
        if chance.random() < 0.1:
            place = chance.choice(places)
            planner.update.set_limit(place, Limit(700 * chance.randrange(3, 12 if place.startswith("rack") else 40)))
        elif chance.random() < 0.03:
            planner.update.set_node(racked(chance, chance.randrange(12)))
        elif held and (chance.random() < 0.45 or not fits(planner, want())):
            planner.update.unbook(held.pop(chance.randrange(len(held))))
        elif fits(planner, want()):
            held.append(grant(planner, want()))
        with planner.what_if() as transaction:
            if chance.random() < 0.05:
                transaction.set_aside_watts(np.array([chance.randrange(12)]), np.array([2100]))
            for demand in (want(), want(2)):
                short = short_of_power(planner, demand)
                assert short == short_of_power(without_rankings(planner), demand)
                seen.add(bool(short))
    assert seen == {True, False}


def test_forks_share_the_layout_only_until_a_node_or_a_pool_changes():
    planner = planner_of(node("a", 1, labels={"rack": "r1"}))
    first = planner.fork(Pace()).fleet
    assert planner.fork(Pace()).fleet.slot_of is first.slot_of is not planner.fleet.slot_of
    planner.update.set_node(node("b", 1, labels={"rack": "r2"}))
    second = planner.fork(Pace()).fleet
    planner.update.set_pools(Pools((PoolFacts("p", nodes=frozenset({"b"})),)))
    third = planner.fork(Pace()).fleet
    assert (set(first.slot_of), set(first.power.rows_in)) == ({"a-0"}, {"rack:r1"})
    assert (set(second.slot_of), set(second.power.rows_in)) == ({"a-0", "b-0"}, {"rack:r1", "rack:r2"})
    assert (second.pool_of("b-0").name, third.pool_of("b-0").name) == ("default", "p")
