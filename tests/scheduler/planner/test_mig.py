import random

import pytest

from rackwise_scheduler.planner.model.decision import Plan
from rackwise_scheduler.planner.model.demand import JobDemand
from rackwise_scheduler.planner.model.mig_geometry import Instance, MigWant, packed_starts
from tests.scheduler.planner.builders import fits, grant, node, plan, planner_of, refusal, want
from tests.scheduler.planner.mig_cards import MODELS, mig, mig_node, own_geometry, place_of, public_geometry


@pytest.mark.parametrize("geometry_of", [own_geometry, public_geometry])
@pytest.mark.parametrize("model", MODELS)
def test_no_sequence_gives_an_illegal_layout_and_only_a_card_without_a_legal_position_refuses(model, geometry_of):
    geometry, rng = geometry_of(model), random.Random(model)
    planner, held, outcomes = planner_of(node("n", 2, mig_geometry=geometry)), [], set()
    sizes = {profile.name: profile.size for profile in geometry.profiles}

    def legal(profile):
        for uuid in ("n-0", "n-1"):
            here = [(name, start) for card, name, start in map(place_of, held) if card == uuid]
            taken = {unit for name, start in here for unit in range(start, start + sizes[name])}
            if sum(name == profile.name for name, _ in here) < profile.max_instances:
                yield from (
                    (uuid, profile.name, start)
                    for start in profile.starts
                    if taken.isdisjoint(range(start, start + profile.size))
                )

    for _ in range(500):
        if held and rng.random() < 0.35:
            planner.update.unbook(held.pop(rng.randrange(len(held))))
            continue
        profile = rng.choice(geometry.profiles)
        planner.update.note_demand(JobDemand(mig(profile.name)))
        decision, free = plan(planner, mig(profile.name)), set(legal(profile))
        outcomes.add(isinstance(decision, Plan))
        if isinstance(decision, Plan):
            assert place_of(decision.placements[0]) in free
            planner.update.book(decision.placements[0])
            held.append(decision.placements[0])
        else:
            assert (free, decision.rejections[0].cause.reason) == (set(), "MIG_POSITIONS_IN_USE")
    assert outcomes == {True, False}


def test_mixed_profiles_fill_one_card_before_another_is_cut_up():
    planner = planner_of(mig_node("n", 2))
    places = [place_of(grant(planner, mig(name))) for name in ("3g.40gb", "1g.10gb", "2g.20gb", "1g.10gb")]
    assert {uuid for uuid, _, _ in places} == {"n-0"}
    assert place_of(grant(planner, mig("full"))) == ("n-1", "7g.80gb", 0)


def test_the_position_follows_the_profiles_in_demand():
    def second_3g_after(demand):
        planner = planner_of(mig_node("n", 2))
        for _ in range(50):
            planner.update.note_demand(JobDemand(mig(demand)))
        return [place_of(grant(planner, mig("3g.40gb")))[::2] for _ in range(2)]

    assert second_3g_after("4g.40gb") == [("n-0", 4), ("n-1", 4)], "a 4g can start only at 0"
    assert second_3g_after("7g.80gb") == [("n-0", 4), ("n-0", 0)]


@pytest.mark.parametrize(
    ("model", "profiles"),
    [("A100-40GB", ["1g.5gb", "2g.10gb", "3g.20gb", "7g.40gb"]), ("A30-24GB", ["1g.6gb", "2g.12gb", None, "4g.24gb"])],
)
def test_a_tier_means_its_profile_on_whatever_card(model, profiles):
    found = [own_geometry(model).resolve(MigWant(tier)) for tier in ("small", "medium", "large", "full")]
    assert [profile and profile.name for profile in found] == profiles


def test_the_four_tiers_give_7_3_2_and_1_fixed_instances():
    geometry = own_geometry()
    assert [len(packed_starts(geometry.resolve(MigWant(tier)))) for tier in ("small", "medium", "large", "full")] == [
        7,
        3,
        2,
        1,
    ]


def test_by_memory_the_smallest_instance_in_the_fleet_that_holds_it_is_chosen():
    planner = planner_of(mig_node("big"), mig_node("small", model="A100-40GB", memory_mib=40_000))
    chosen = [place_of(plan(planner, mig(memory_mib=mib)).placements[0])[1] for mib in (4000, 50_000)]
    assert chosen == ["1g.5gb", "7g.80gb"]
    assert "has no MIG profile for 90000 MiB" in refusal(planner, mig(memory_mib=90_000)).example.message


def test_mig_churn_reuses_an_idle_instance_and_a_full_card_ignores_idle_ones():
    planner = planner_of(
        mig_node("n", mig_enabled=True, mig_instances=(Instance("3g.40gb", 0), Instance("1g.10gb", 5)))
    )
    assert place_of(grant(planner, mig("full")))[1] == "7g.80gb"
    planner = planner_of(mig_node("n", mig_enabled=True, mig_instances=(Instance("2g.20gb", 2),)))
    grant(planner, mig("large"))
    assert place_of(grant(planner, mig("medium")))[2] == 2


def test_a_foreign_instance_keeps_its_positions_and_the_card_its_mode():
    busy = {"mig_enabled": True, "foreign_processes": 1}
    planner = planner_of(mig_node("n", mig_instances=(Instance("3g.40gb", 4, foreign=True),), **busy))
    assert place_of(grant(planner, mig("large")))[2] == 0
    assert not fits(planner, mig("small"))
    assert refusal(planner_of(mig_node("n", **busy)), mig("small")).cause.reason == "FOREIGN_USE"
    assert not fits(
        planner_of(mig_node("n", mig_instances=(Instance("1g.10gb", None, foreign=True),), **busy)), mig("small")
    )


def test_a_mode_is_switched_only_where_the_node_will_and_the_refusal_says_why_not():
    obstacle = {"mig_switch_obstacle": "switching the mode needs a GPU reset"}
    off, on = (planner_of(mig_node("n", mig_enabled=enabled, **obstacle)) for enabled in (False, True))
    assert "is not in MIG mode, and switching the mode needs a GPU reset" in refusal(off, mig("small")).example.message
    assert "is in MIG mode, and switching the mode needs a GPU reset" in refusal(on, want()).example.message
    assert fits(off, want())
    assert fits(on, mig("small"))
    assert fits(planner_of(mig_node("n", mig_enabled=True)), want())


MODES = {
    "whole": want(),
    "mps": want(compute_milli=100),
    "time slice": want(time_slice_ms=10, compute_milli=100),
    "turns": want(takes_turns=True, virtual=True, compute_milli=100),
    "mig": mig("small"),
}


@pytest.mark.parametrize("first", MODES)
def test_the_first_job_sets_a_cards_mode_and_an_empty_card_takes_any(first):
    planner = planner_of(mig_node("n"))
    held = grant(planner, MODES[first])
    assert [name for name, demand in MODES.items() if fits(planner, demand)] == [first] * (first != "whole")
    planner.update.unbook(held)
    assert all(fits(planner, demand) for demand in MODES.values())


def test_a_card_is_never_chosen_for_a_mode_that_its_backend_cannot_do():
    planner = planner_of(node("n", supports_mps=False, supports_time_slicing=False, supports_swapping=False))
    reasons = [refusal(planner, demand).cause.reason for name, demand in MODES.items() if name != "whole"]
    assert reasons == ["SHARING_UNSUPPORTED"] * 3 + ["MIG_PROFILE_UNSUPPORTED"]
    old = planner_of(node("n", 1, mps_client_limit=16))
    for _ in range(16):
        grant(old, want(compute_milli=1))
    assert "has 16 jobs" in refusal(old, want(compute_milli=1)).example.message
