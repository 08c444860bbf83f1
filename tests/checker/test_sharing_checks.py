"""The checker bites on sharing modes, MIG geometry, fixed layouts, pools and virtual GPUs."""

import pytest

from rackwise.v1 import job_pb2 as pb
from tests.checker.story import Story

SHAPES = {
    "1g": {"compute_slices": 1, "memory_mib": 250, "placement_size": 1, "placement_starts": [0, 1, 2, 3]},
    "2g": {"compute_slices": 2, "memory_mib": 500, "placement_size": 2, "placement_starts": [0, 2]},
    "4g": {"compute_slices": 4, "memory_mib": 1000, "placement_size": 4, "placement_starts": [0]},
}
PROFILES = [{"name": name, "max_instances": 3, **shape} for name, shape in SHAPES.items()]


def mig_card(**mig):
    return {"mig": {"enabled": True, "manageable": True, "switchable": True, "profiles": PROFILES} | mig}


@pytest.fixture
def story():
    story = Story()
    story.report(card=mig_card(), host_memory_mib=2000)
    return story


def give(story, sharing, share, host_memory_mib=0, **asked):
    shard = story.grant(f"job{len(story.history.allocations)}", sharing=sharing, **asked).shards[0]
    shard.host_memory_mib = host_memory_mib
    for field, value in share.items():
        setattr(shard.devices[0], field, value)


def whole():
    return None, {}


def mps(milli=100):
    sharing = {"mode": pb.SHARING_MODE_MPS, "compute_milli": milli, "memory_mib": 1}
    return sharing, sharing


def sliced(time_ms=10, memory_mib=1, **doctored):
    sharing = {"mode": pb.SHARING_MODE_TIME_SLICE, "time_slice_ms": time_ms, "memory_mib": memory_mib}
    return sharing, sharing | {"time_quantum_ms": 100, "compute_milli": time_ms * 10} | doctored


def instance(profile="1g", start=0, asked=None, **doctored):
    shape = SHAPES[profile]
    share = {"mode": pb.SHARING_MODE_MIG, "mig_profile": profile, "mig_start": start}
    share |= {"mig_size": shape["placement_size"], "memory_mib": shape["memory_mib"]}
    return {"mode": pb.SHARING_MODE_MIG} | (asked or {"mig_profile": profile}), share | doctored


def turn(memory_mib=900, host_memory_mib=None, **doctored):
    share = {"mode": pb.SHARING_MODE_TIME_SLICE, "optimization": pb.OPTIMIZATION_SECURITY, "compute_milli": 500}
    share |= {"memory_mib": memory_mib, "time_slice_ms": 100, "time_quantum_ms": 100}
    return {"virtual_gpu": True, "memory_mib": memory_mib}, share | doctored, host_memory_mib or memory_mib


@pytest.mark.parametrize(
    ("sound", "wrong", "problem"),
    [
        ([mps()], sliced(), "different modes"),
        ([sliced()], instance(), "different modes"),
        ([turn()], sliced(), "different modes"),
        ([instance()], whole(), "exclusively"),
        ([sliced(60), sliced(40)], sliced(1), "time of a to 101 of 100 ms"),
        ([sliced(1, 600), sliced(1, 400)], sliced(), "memory of a to 1001"),
        ([], sliced(10, time_slice_ms=11), "not as asked"),
        ([], sliced(time_quantum_ms=200), "not as asked"),
        ([], sliced(10, compute_milli=99), "not as asked"),
        ([], sliced(10, 0), "not as asked"),
        ([], instance("2g", 1), "cannot start"),
        ([instance("2g", 0), instance("1g", 2)], instance("1g", 1), "overlaps 2g at 0"),
        ([instance("1g", start) for start in range(3)], instance("1g", 3), "only 3 of them"),
        ([], instance(mig_profile="9g"), "does not offer"),
        ([], instance("2g", mig_size=1), "not the size of 2g"),
        ([], instance("1g", asked={"mig_profile": "2g"}), "asked for 2g"),
        ([instance("2g", 2, {"mig_profile": "medium"})], instance("2g", 0, {"mig_profile": "small"}), "for small"),
        ([], instance("2g", asked={"mig_profile": "full"}), "asked for full"),
        ([instance("1g", 1, {"memory_mib": 250})], instance("1g", 0, {"memory_mib": 251}), "asked for 251 MiB"),
        ([turn(), turn()], turn(1), "compute of a to 1500"),
        ([], turn(1001), "memory of a to 1001"),
        ([], turn(host_memory_mib=899), "books 899 host_memory_mib, but needs 900"),
        ([], turn(compute_milli=499), "not as asked"),
        ([], turn(optimization=pb.OPTIMIZATION_BALANCED), "sharing mode"),
    ],
)
def test_the_share_that_spoils_a_card_is_found(story, sound, wrong, problem):
    story.pool(sharing_ratio=2, optimization=pb.OPTIMIZATION_SECURITY)
    for share in sound:
        give(story, *share)
    assert story.is_sound()
    give(story, *wrong)
    assert problem in story.violation()


@pytest.mark.parametrize(
    ("card", "sound", "wrong", "problem"),
    [
        ({"mps_client_limit": 1}, [mps()], mps(), "MPS clients of a to 2 of 1"),
        ({}, [mps(1)] * 48, mps(1), "49 of 48"),
        ({"supports_mps": False}, [], mps(), "does not support MPS"),
        ({"supports_time_slicing": False}, [], sliced(), "does not support time slices"),
        (mig_card(switchable=False), [], sliced(), "in MIG mode"),
        (mig_card(enabled=False, switchable=False), [], instance(), "MIG mode is off"),
        (
            mig_card(manageable=False, instances=[{"profile": "1g", "start": 1}]),
            [instance("1g", 1)],
            instance(),
            "make",
        ),
        (mig_card(instances=[{"profile": "2g", "start": 0, "foreign": True}]), [instance("1g", 2)], instance(), "laps"),
        (mig_card(instances=[{"foreign": True}]), [], instance(), "unknown place"),
    ],
)
def test_a_share_that_the_card_cannot_give_is_found(story, card, sound, wrong, problem):
    story.report(card=card)
    for share in sound:
        give(story, *share)
    assert story.is_sound()
    give(story, *wrong)
    assert problem in story.violation()


def test_two_tenants_on_one_mps_card_are_found_unless_the_pool_allows_them(story):
    story.pool(tenants_share_mps=True)
    give(story, *mps(), tenant="x")
    give(story, *mps(), tenant="y")
    story.pool(removed=True)
    give(story, *mps(), tenant="z")
    assert "z/job2 (id2) shares a with another tenant" in story.violation()


@pytest.mark.parametrize(
    ("ratio", "share"),
    [
        (1, {}),
        (
            3,
            {
                "mode": pb.SHARING_MODE_MPS,
                "compute_milli": 333,
                "memory_mib": 333,
                "optimization": pb.OPTIMIZATION_PERFORMANCE,
            },
        ),
    ],
)
def test_a_virtual_gpu_is_its_pools_fraction_of_a_card(story, ratio, share):
    story.pool(sharing_ratio=ratio, modes=[pb.SHARING_MODE_MIG])
    give(story, {"virtual_gpu": True}, share)
    assert story.is_sound()
    story.history.allocations[0].allocation.shards[0].devices[0].memory_mib -= 1
    assert "not as asked" in story.violation()


@pytest.mark.parametrize("wrong", [instance("1g", 0), instance("2g", 2), whole()])
def test_a_grant_that_leaves_a_fixed_layout_is_found(story, wrong):
    story.layout("2g", [0])
    give(story, *wrong)
    assert "fixed layout of 2g" in story.violation()


def test_a_pool_of_fixed_layouts_gives_nothing_once_the_card_is_reset(story):
    story.pool(fixed_mig_only=True)
    story.layout("2g", [0, 2])
    give(story, *instance("2g", 2))
    story.move(story.history.allocations[0].allocation, "RELEASED", "FREED")
    story.layout("2g", [0, 2], removed=True)
    assert story.is_sound()
    give(story, *instance("2g", 2))
    assert "fixed layouts only" in story.violation()


def test_partitioning_a_held_card_is_found(story):
    give(story, *instance())
    story.layout("2g", [0, 2])
    assert "changes while id0 holds it" in story.violation()


def test_partitioning_a_card_twice_is_found(story):
    story.layout("2g", [0, 2])
    story.layout("4g", [0])
    assert "without a reset" in story.violation()


@pytest.mark.parametrize(
    ("pools", "owner"),
    [
        ({"p": {"nodes": ["n"]}, "q": {"device_uuids": ["a"]}}, "q"),
        ({"p": {"selector": "rack=r1"}, "q": {"nodes": ["n"]}}, "q"),
        ({"q": {"selector": "rack=r1"}, "p": {"selector": "site"}}, "p"),
        ({"p": {"device_uuids": ["a"], "site": "ams"}, "q": {"selector": "rack", "site": "fra"}}, "q"),
        ({"p": {"selector": "rack=r2"}, "q": {}}, "default"),
    ],
)
def test_a_card_of_another_pool_is_found(story, pools, owner):
    for name, members in pools.items():
        story.pool(name, **members)
    granted = story.grant("x", pool=owner)
    assert story.is_sound()
    granted.job.pool = "other"
    assert f"has a of pool {owner}" in story.violation()


@pytest.mark.parametrize(
    ("terms", "problem"),
    [
        ({"tenant": "other"}, "private to other"),
        ({"users": ["bo"]}, "does not have the user 'ada'"),
        ({"modes": [pb.SHARING_MODE_MPS]}, "does not allow"),
    ],
)
def test_a_grant_against_its_pools_terms_is_found(story, terms, problem):
    story.pool(tenant="t", users=["ada"], modes=[pb.SHARING_MODE_EXCLUSIVE])
    story.grant("x", user="ada")
    story.pool(**terms)
    story.grant("y", "b", user="ada")
    assert problem in story.violation()


def test_a_card_that_moves_takes_no_new_job_beside_its_old_pools(story):
    give(story, *mps())
    story.pool("p", nodes=["n"])
    give(story, *mps(), pool="p")
    assert "still has a job of pool default" in story.violation()


def test_a_lost_change_of_a_pool_is_found(story):
    story.pool("p")
    story.layout("4g", [0])
    story.history.pools.pop()
    assert story.violation() == "scheduler has revision 2 where 1 is due"
