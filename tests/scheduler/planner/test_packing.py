"""The packing policies, and what the default one learns."""

import random

import pytest

from rackwise_scheduler.planner.index.job_mix import MAX_SHAPES
from rackwise_scheduler.planner.model.demand import JobDemand
from rackwise_scheduler.planner.model.pools import Packing, PoolFacts, Pools
from rackwise_scheduler.replay.packing import Setting, asked_milli, offer_each, shuffled
from tests.scheduler.planner.builders import grant, grant_all, node, plan, planner_of, uuids, want
from tests.scheduler.planner.mig_cards import mig, mig_node


def teach(planner, *shapes, times=20):
    for shape in shapes * times:
        planner.update.note_demand(JobDemand(shape))


def choice(planner, shape):
    return plan(planner, shape).placements[0].node


def two_models():
    """Best fit takes the T4, whose node is the smaller."""
    return planner_of(node("t4", 2, model="T4"), node("h100", 4))


def test_a_job_that_takes_any_model_leaves_the_one_that_others_need_until_they_stop_coming():
    planner = two_models()
    assert choice(planner, want()) == "t4"
    teach(planner, want(models=("T4",)), want())
    assert choice(planner, want()) == "h100"
    teach(planner, want(), times=3000)
    assert choice(planner, want()) == "t4"


def test_it_never_refuses_a_job_in_order_to_score_better():
    planner = two_models()
    teach(planner, want(models=("T4",)))
    assert [grant(planner, want()).node for _ in range(6)] == ["h100"] * 4 + ["t4"] * 2


def test_a_job_that_needs_much_cpu_does_not_strand_a_nodes_other_gpus():
    planner, hungry = planner_of(node("lean", 2, cpu_milli=16_000), node("rich", 4)), want(cpu_milli=16_000)
    assert choice(planner, hungry) == "lean"
    teach(planner, want(cpu_milli=8000))
    assert choice(planner, hungry) == "rich"


def test_a_share_leaves_a_gap_that_the_usual_shares_can_fill():
    planner = planner_of(node("a", 1), node("b", 1))
    grant(planner, want(compute_milli=500, uuids=("a-0",)))
    grant(planner, want(compute_milli=300, uuids=("b-0",)))
    assert choice(planner, want(compute_milli=200)) == "a"
    teach(planner, want(compute_milli=500))
    assert choice(planner, want(compute_milli=200)) == "b"


def test_the_only_node_that_can_take_the_large_jobs_is_kept_whole():
    planner = planner_of(node("fat", 4, host_memory_mib=900_000), node("plain", 8))
    assert choice(planner, want()) == "fat"
    teach(planner, want(), want(4, host_memory_mib=800_000))
    assert choice(planner, want()) == "plain"


def test_the_smallest_memory_and_a_spread_group_still_come_first():
    planner = planner_of(node("small", 4, model="T4", memory_mib=16_000), node("big", 4))
    teach(planner, want(models=("T4",)))
    assert [choice(planner, want(min_memory_mib=mib)) for mib in (0, 8000)] == ["big", "small"]
    assert [grant(planner, want(), spread_group="g").node for _ in range(2)] == ["big", "small"]


def test_whole_jobs_leave_the_mig_cards_to_mig_jobs():
    planner = planner_of(mig_node("mig", 2), node("plain", 4, model="L40"))
    assert choice(planner, want()) == "mig"
    teach(planner, mig("small"), mig("3g.40gb"))
    assert [grant(planner, want()).node for _ in range(5)] == ["plain"] * 4 + ["mig"]
    assert uuids(grant(planner, mig("small"))) == uuids(grant(planner, mig("large"))) == ["mig-1"]


def test_each_shard_of_a_job_on_several_nodes_follows_the_policy():
    planner = planner_of(node("t4", 2, model="T4"), node("h1", 4), node("h2", 4))
    teach(planner, want(models=("T4",)))
    assert {each.node for each in grant_all(planner, want(2), nodes=2)} == {"h1", "h2"}


@pytest.mark.parametrize("typo", [want(4096), want(cpu_milli=1 << 40), want(0, host_memory_mib=1 << 40)])
def test_a_job_that_could_never_fit_bends_nothing(typo):
    plain, told = two_models(), two_models()
    teach(plain, *[want(cpu_milli=4000, host_memory_mib=1024)] * 2)
    teach(told, want(cpu_milli=4000, host_memory_mib=1024), typo)
    ours, theirs = plain.fleet.value_tables(""), told.fleet.value_tables("")
    assert (ours.fed_by_cpu, ours.fed_by_memory) == pytest.approx((theirs.fed_by_cpu, theirs.fed_by_memory))
    assert (ours.worth == theirs.worth).all()


def test_each_pool_learns_from_its_own_jobs():
    def in_pool(name, **of_request):
        return want(pool=name, shard={"pool": name}, **of_request)

    planner = planner_of(node("t4", 2, model="T4"), node("h100", 4), node("x-t4", 2, model="T4"), node("x-h100", 4))
    planner.update.set_pools(Pools((PoolFacts("x", nodes=frozenset({"x-t4", "x-h100"})),)))
    teach(planner, in_pool("x", models=("T4",)))
    assert [choice(planner, in_pool(name)) for name in ("x", "default")] == ["x-h100", "t4"]


def test_hardware_that_joins_after_the_mix_was_learned_is_valued_too():
    planner = planner_of(node("t4", 2, model="T4"))
    teach(planner, want(models=("T4",)))
    assert choice(planner, want()) == "t4"
    planner.update.set_node(node("wide", 16))
    assert choice(planner, want()) == "wide"


def test_jobs_that_all_differ_leave_a_bounded_mix():
    planner, rng = planner_of(node("n")), random.Random(1)
    teach(
        planner, *(want(compute_milli=rng.randint(1, 999), cpu_milli=rng.randrange(9000)) for _ in range(900)), times=1
    )
    assert len(planner.fleet.mixes["default"].weights) == MAX_SHAPES
    assert grant(planner, want(compute_milli=1)).node == "n"


def test_on_a_mixed_fleet_the_default_allocates_more_than_best_fit_and_that_more_than_spread():
    builds = [(2, 96_000, "T4"), (8, 96_000, "H100"), (4, 32_000, "V100")] * 12
    setting = Setting([node(f"n{n}", gpus, cpu_milli=cpu, model=name) for n, (gpus, cpu, name) in enumerate(builds)])
    shapes = [want(cpu_milli=4000), want(cpu_milli=20_000), want(4, cpu_milli=32_000), want(0, cpu_milli=12_000)]
    shapes += [want(compute_milli=milli, cpu_milli=4000) for milli in (300, 450, 700)] + [want(models=("T4",))]
    jobs = [shapes[index] for index in shuffled(list(map(asked_milli, shapes)), 1, setting.gpus * 1000)]

    def allocated(packing):
        outcomes = offer_each(setting.with_packing(packing).planner(), jobs)
        return sum(asked_milli(job) for job, each in zip(jobs, outcomes, strict=True) if not isinstance(each, str))

    assert allocated(Packing.FRAGMENTATION_AWARE) > allocated(Packing.BEST_FIT) > allocated(Packing.SPREAD)


@pytest.mark.parametrize(
    ("others", "jobs_leave", "taken"), [(8, False, "large"), (8, True, "small"), (1, True, "large")]
)
def test_where_jobs_leave_and_some_need_whole_nodes_a_large_node_is_left_to_drain(others, jobs_leave, taken):
    planner = planner_of(node("large", 8), node("small", 2), node("spare", 8))
    grant(planner, want(7, uuids=tuple(f"large-{slot}" for slot in range(7))))
    for shape in (want(), want(others)) * 50:
        planner.update.note_demand(JobDemand(shape))
        if jobs_leave:
            planner.update.note_departure("")
    assert choice(planner, want()) == taken


def test_hosts_that_are_short_of_cpu_are_not_crowded():
    def drain_weight(cpu_milli):
        planner = planner_of(node("n", 8, cpu_milli=80_000))
        fleet = planner.fleet
        for cards in (1, 8) * 50:
            planner.update.note_demand(
                JobDemand(want(cards, cpu_milli=cards * cpu_milli if cards > 1 else cpu_milli + 500))
            )
            planner.update.note_departure("")
        return fleet.value_tables("").drain_weight

    assert drain_weight(10_000) == 0 < drain_weight(9000) < drain_weight(4000)
