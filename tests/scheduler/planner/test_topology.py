"""Jobs that prefer closeness or ask for segments, and small jobs beside whole NVLink domains."""

import random
from collections import Counter
from dataclasses import replace
from itertools import combinations, groupby

import numpy as np
import pytest

from rackwise_scheduler.planner import JobDemand, Limit, Pace, Packing, PoolFacts, Pools
from rackwise_scheduler.planner.search.fewest_domains import fewest_domains
from tests.scheduler.planner.builders import grant, grant_all, node, plan, planner_of, want

NVLINK = "nvlink-domain"
LEVELS = NVLINK, "switch", "spine"
CLOSE = {"prefer_within": (NVLINK,)}
IN_SEGMENTS = want(4, shard={"segment_within": NVLINK})


def domain(name, count, **labels):
    return [node(f"{name}{index}", 4, labels={NVLINK: name, "rack": name} | labels) for index in range(count)]


def fleet_of(**counts):
    return planner_of(*(each for name, count in counts.items() for each in domain(name, count, site="s")))


def domains(placements):
    return "".join(each.node[0] for each in placements)


def random_nodes(chance, *, nested=True):
    """Their names say nothing of their domains, and each domain is one rack."""
    nodes, switches, names = [], [chance.randrange(4) for _ in range(6)], chance.sample(range(100), 10)
    for name in names[: chance.randint(4, 10)]:
        tight = chance.randrange(6)
        switch = switches[tight] if nested else chance.randrange(3)
        labels = {NVLINK: f"d{tight}", "switch": f"s{switch}", "spine": f"p{switch % 2}"}
        nodes.append(node(f"n{name}", 1, labels=labels | {"rack": f"r{tight}", "row": f"w{tight % 2}"}))
    return nodes


def spans(nodes, keys=LEVELS):
    return [len({each.labels[key] for each in nodes}) for key in keys]


def runs(nodes, keys=LEVELS):
    return [len(list(groupby(each.labels[key] for each in nodes))) for key in keys]


def placed(planner, job):
    return [planner.fleet.nodes[planner.fleet.row_of[each.node]] for each in planner.place(job).placements]


def test_the_choice_of_domains_is_the_best_of_all_subsets():
    for seed in range(400):
        chance = random.Random(seed)
        rooms, ties = (np.array([chance.randint(1, most) for _ in range(8)]) for most in (5, 30))
        switches, need = np.array([chance.randrange(5) for _ in range(8)]), chance.randint(1, int(rooms.sum()))
        columns = [each.tolist() for each in (rooms, switches, ties)]

        def cost(some, need=need, columns=columns):
            room, switch, tie = ([column[each] for each in some] for column in columns)
            return sum(room) < need, len(some), len(set(switch)), len({each // 2 for each in switch}), sum(tie)

        chosen = fewest_domains(need, rooms, ties, [switches, switches // 2], Pace()).tolist()
        assert len(set(chosen)) == len(chosen)
        assert cost(chosen) == min(cost(some) for size in range(1, 9) for some in combinations(range(8), size)), seed


@pytest.mark.parametrize("nested", [True, False])
def test_a_job_spans_as_few_domains_as_any_choice_of_free_nodes_and_its_ranks_follow_them(nested):
    exact = LEVELS if nested else LEVELS[:1]
    for seed in range(80):
        chance = random.Random(seed)
        planner = planner_of(*(nodes := random_nodes(chance, nested=nested)))
        busy = grant(planner, want(), allowed_nodes=[chance.choice(nodes).name]).node
        free = [each for each in nodes if each.name != busy]
        job = JobDemand(want(), chance.randint(2, len(free)), prefer_within=LEVELS)
        got = placed(planner, job)
        assert len({each.name for each in got} - {busy}) == job.nodes
        assert spans(got, exact) == min(spans(some, exact) for some in combinations(free, job.nodes)), seed
        assert runs(got, exact) == spans(got, exact), seed


@pytest.mark.parametrize("budgeted", [("rack",), ("rack", "row")])
def test_under_budgets_a_job_fits_exactly_when_some_choice_of_nodes_has_its_segments(budgeted):
    seen = Counter()
    for seed in range(120):
        chance = random.Random(seed)
        planner = planner_of(*(nodes := random_nodes(chance)))
        above = {each.name: planner.fleet.power.domains_of[row] for row, each in enumerate(nodes)}
        names = sorted({name for each in above.values() for name in each if name.startswith(budgeted)})
        most = {name: chance.randint(1, 4) for name in names}
        for name, count in most.items():
            planner.update.set_limit(name, Limit(700 * count))
        size = chance.choice([0, 2, 2, 3])
        shard = want(shard={"segment_within": NVLINK if size else ""})
        job = JobDemand(shard, chance.randint(1, 2) * (size or 2), prefer_within=LEVELS, segment_nodes=size)

        def will_do(some, size=size, above=above, most=most):
            use = Counter(name for each in some for name in above[each.name] if name in most)
            counts = Counter(each.labels[NVLINK] for each in some).values()
            return use <= Counter(most) and not any(count % (size or 1) for count in counts)

        choices, got = list(filter(will_do, combinations(nodes, job.nodes))), placed(planner, job)
        assert bool(got) == bool(choices), seed
        if got:
            assert will_do(got), seed
            assert runs(got) == spans(got), seed
            exact = 1 if "row" in budgeted else len(LEVELS)
            assert spans(got)[:exact] == min(map(spans, choices))[:exact], seed
            seen["granted"] += 1
        else:
            refusal = planner.place(job).refusal()
            assert sum(each.nodes for each in refusal.rejections) == len(nodes), seed
            seen[refusal.rejections[0].cause.reason] += 1
        assert not planner.fleet.usage.shares
    assert min(seen[each] for each in ("granted", "POWER_LIMIT", "NO_DOMAIN_HAS_ROOM")) > 3


def test_a_small_job_goes_where_a_fresh_count_says_as_jobs_come_and_go_and_nodes_move():
    for seed in range(10):
        chance = random.Random(seed)
        planner, held = planner_of(*random_nodes(chance)), {}
        for _ in range(30):
            nodes = planner.fleet.nodes
            if chance.random() < 0.15:
                planner.update.set_node(replace(chance.choice(nodes), labels={NVLINK: f"d{chance.randrange(6)}"}))
            elif len(held) == len(nodes) or (held and chance.random() < 0.4):
                planner.update.unbook(held.pop(chance.choice(sorted(held))))
            else:
                of = {each.name: each.labels[NVLINK] for each in nodes}
                idle, broken = Counter(of[name] for name in of if name not in held), {of[name] for name in held}
                ranked = [(idle[at] > 1 and at not in broken, idle[at], name) for name, at in of.items()]
                best = min(each for each in ranked if each[-1] not in held)[-1]
                held[best] = grant(planner, want())
                assert held[best].node == best, seed


def test_a_small_job_fills_a_used_node_before_an_idle_one_of_a_fuller_domain():
    planner = fleet_of(a=3, b=2, c=4)
    grant(planner, want(4), allowed_nodes=["b0"])
    grant(planner, want(1), allowed_nodes=["c2"])
    assert [grant(planner, want(count)).node for count in (3, 4, 4)] == ["c2", "b1", "c0"]


def test_a_small_job_takes_a_larger_node_rather_than_break_a_domain_unless_its_pool_spreads():
    planner = planner_of(*domain("a", 2), node("z", 8))
    assert plan(planner, want()).placements[0].node == "z"
    planner = fleet_of(a=3, b=2)
    planner.update.set_pools(Pools((PoolFacts("default", packing=Packing.SPREAD),)))
    assert [grant(planner, want()).node for _ in range(2)] == ["a0", "a1"]


def test_keep_within_leaves_a_whole_domain_whole():
    planner = fleet_of(a=5, b=2, c=4)
    grant(planner, want(4), allowed_nodes=["c0"])
    assert domains(grant_all(planner, want(4, shard={"keep_within": NVLINK}), nodes=2)) == "cc"


def test_a_close_job_takes_the_smallest_gap_and_leaves_the_rest_in_one_piece():
    planner = fleet_of(a=6, b=3, c=4, d=5)
    assert domains(grant_all(planner, want(4), nodes=3, **CLOSE)) == "bbb"
    assert domains(grant_all(planner, want(4), nodes=7, **CLOSE)) == "ccccddd"


def test_a_missing_label_refuses_nothing_and_the_wider_level_still_counts():
    planner = planner_of(*(node(f"{index}", 4, labels={"switch": "xyzyxy"[index]}) for index in range(6)), node("bare"))
    assert domains(plan(planner, want(), nodes=3, prefer_within=LEVELS).placements) == "135"
    assert len(plan(planner, want(), nodes=7, prefer_within=LEVELS).placements) == 7
    assert len(plan(planner, want(), nodes=7, prefer_within=("nothing",)).placements) == 7


def test_of_the_areas_that_it_may_keep_within_it_takes_the_closest():
    scattered = [each for name in "abc" for each in domain(name, 1, switch="x")]
    planner = planner_of(*scattered, *domain("d", 4, switch="y"))
    assert domains(grant_all(planner, want(4, shard={"keep_within": "switch"}), nodes=3, **CLOSE)) == "ddd"


def test_the_jobs_of_a_spread_group_are_each_close_and_lie_apart():
    planner = fleet_of(a=4, b=4, c=1)
    assert [domains(grant_all(planner, want(4), nodes=2, spread_group="g", **CLOSE)) for _ in "12"] == ["aa", "bb"]


def test_its_tenants_reserved_cards_come_before_closeness():
    reserved = frozenset(f"{name}-{index}" for name in ("a1", "b1") for index in range(4))
    placements = grant_all(fleet_of(a=2, b=2), want(4, favoured_uuids=reserved), nodes=2, **CLOSE)
    assert [each.node for each in placements] == ["a1", "b1"]


def test_it_moves_on_from_domains_that_share_too_small_a_budget():
    planner = planner_of(*domain("a", 2, row="x"), *domain("b", 2, row="x"), *domain("c", 3), *domain("d", 1))
    planner.update.set_limit("row:x", Limit(3 * 2800))
    assert domains(grant_all(planner, want(4), nodes=4, **CLOSE)) == "cccd"


def test_a_job_that_lacks_a_segment_is_told_how_many_fit_and_which_domain_came_closest():
    refused = plan(fleet_of(a=5, b=3, c=2), IN_SEGMENTS, nodes=8, segment_nodes=4)
    assert refused.progress == "it needs 2 segments of 4 nodes, each in one nvlink-domain, and only 1 can be placed"
    assert [(each.cause.reason, each.nodes) for each in refused.rejections] == [
        ("NO_DOMAIN_HAS_ROOM", 6),
        ("TOO_FEW_NODES", 4),
    ]
    assert refused.rejections[0].example.message == "nvlink-domain=b has room for 3 of a segment's 4 nodes"


def test_a_segment_that_lacks_only_power_is_told_so():
    planner = fleet_of(a=4, b=3)
    planner.update.set_limit("rack:s/a", Limit(3 * 2800))
    blamed = plan(planner, IN_SEGMENTS, nodes=4, segment_nodes=4).rejections[0]
    assert blamed.cause.reason == "POWER_LIMIT"
    assert "rack:s/a has 8.4 kW in use against a limit of 8.4 kW" in blamed.example.message


def test_segments_get_the_highest_power_cap_at_which_they_fit():
    cappable = {"labels": {NVLINK: "a", "rack": "a"}, "least_power_watts": 200}
    planner = planner_of(node("a0", 4, **cappable), node("a1", 4, **cappable), *domain("b", 1))
    planner.update.set_limit("rack:a", Limit(8 * 500))
    placements = grant_all(planner, IN_SEGMENTS, nodes=2, segment_nodes=2, min_gpu_watts=300)
    assert (domains(placements), placements[0].devices[0].cap_watts) == ("aa", 500)
