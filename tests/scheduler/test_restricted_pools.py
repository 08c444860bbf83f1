"""No step opens a restricted pool's cards to others unless it names them."""

import random
from contextlib import suppress

import pytest

from rackwise import FailedPreconditionError, Pool, RefusedError, UnavailableError, job
from rackwise.v1.job_pb2 import OPTIMIZATION_BALANCED, OPTIMIZATION_SECURITY
from rackwise.v1.pool_pb2 import ApplyPoolsRequest, ListPoolsRequest
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import refused, take

PRIVATE = {"name": "p", "tenant": "acme", "selector": "team=a"}


@pytest.fixture(autouse=True)
def _team_a(rig):
    rig.publish(labelled(team="a"))


def labelled(name="n", **labels):
    return node(name, labels=labels)


async def apply(rig, *pools, **options):
    return await rig.call(ApplyPoolsRequest(pools=[Pool(**each) for each in pools], **options))


async def status(rig, name="p"):
    return next(each for each in (await rig.call(ListPoolsRequest())).pools if each.pool.name == name)


async def is_open(rig, pool="default", uuid="n-0"):
    with suppress(RefusedError):
        return bool(await rig.allocate(job("outsider", pool=pool, uuids=uuid), validate_only=True))
    return False


@pytest.mark.parametrize("restriction", [{"tenant": "acme"}, {"users": ["ana"]}])
@pytest.mark.parametrize(
    ("pools", "options"),
    [
        ([], {"removed_names": ["p"]}),
        ([], {"prune": True}),
        ([{"name": "p", "selector": "team=b"}], {}),
        ([{"name": "p", "site": "fra"}], {}),
        ([{"name": "p"}], {"resets": [{"name": "p", "path": ["selector"]}]}),
    ],
)
async def test_removing_or_shrinking_a_restricted_pool_is_refused_until_released(rig, restriction, pools, options):
    await apply(rig, {"name": "p", "selector": "team=a", **restriction})
    for validate_only in (True, False):
        with pytest.raises(FailedPreconditionError, match="would open 2 of its GPUs, on n,"):
            await apply(rig, *pools, **options, validate_only=validate_only)
    assert not await is_open(rig)
    await apply(rig, *pools, **options, released=["p"])
    assert await is_open(rig)


@pytest.mark.parametrize("restriction", [{"tenant": "acme"}, {"users": ["ana"]}])
async def test_pruning_resets_a_pools_other_terms_and_lifts_its_restriction_only_by_name(rig, restriction):
    plain = {"name": "p", "selector": "team=a"}
    await apply(rig, {**plain, "sharing_ratio": 2, **restriction})
    await apply(rig, plain, prune=True)
    pool = (await status(rig)).pool
    assert (pool.sharing_ratio, {field: getattr(pool, field) for field in restriction}) == (1, restriction)
    await apply(rig, plain, prune=True, resets=[{"name": "p", "path": list(restriction)}])
    assert await is_open(rig, "p")


async def test_a_pool_is_removed_once_its_cards_are_given_to_another_or_it_is_shared(rig):
    await apply(rig, PRIVATE)
    await apply(rig, {"name": "q", "tenant": "other", "selector": "team=a"}, removed_names=["p"])
    await apply(rig, {"name": "q"}, resets=[{"name": "q", "path": ["tenant"]}])
    await apply(rig, removed_names=["q"])
    assert await is_open(rig)


@pytest.mark.parametrize("while_down", [False, True])
async def test_a_node_that_loses_its_label_is_withheld_until_released(rig, while_down):
    await apply(rig, PRIVATE)
    if while_down:
        await rig.restart(with_views=False)
    rig.publish(labelled())
    assert (await refused(rig)).reason == "GPU_WITHHELD"
    await apply(rig, {"name": "unrelated"})
    await rig.restart()
    assert ((await status(rig)).withheld_nodes, await is_open(rig)) == (["n"], False)
    with pytest.raises(FailedPreconditionError, match="would open"):
        await apply(rig, removed_names=["p"])
    await apply(rig, released=["n"])
    assert ((await status(rig)).withheld_nodes, await is_open(rig)) == ([], True)


async def test_a_node_whose_label_comes_back_or_that_a_pool_names_is_not_withheld(rig):
    await apply(rig, PRIVATE, {"name": "b", "selector": "team=b"})
    rig.publish(labelled(), labelled(team="a"))
    assert (await status(rig)).available_devices == 2
    rig.publish(labelled())
    await apply(rig, {"name": "named", "nodes": ["n"]})
    assert await is_open(rig, "named")
    rig.publish(labelled("m", team="a"), labelled("m", team="b"))
    assert await is_open(rig, "b", "m-0")


async def test_a_second_label_does_not_hand_a_private_node_to_a_shared_pool(rig):
    await apply(rig, PRIVATE, {"name": "all-fast", "selector": "fast"})
    rig.publish(labelled(team="a", fast="yes"))
    assert not await is_open(rig, "all-fast")


async def test_a_host_that_comes_back_under_another_name_is_withheld(rig):
    await apply(rig, {"name": "p", "tenant": "acme", "nodes": ["n"]})
    renamed = labelled()
    rig.publish(renamed, removed=True)
    renamed.name = "new"
    rig.publish(renamed)
    assert not await is_open(rig)


async def test_a_member_that_could_not_be_stored_is_recorded_once_the_disk_is_back(rig):
    await apply(rig, PRIVATE)
    rig.break_disk()
    rig.publish(labelled("m", team="a"))
    with pytest.raises(UnavailableError):
        await rig.journal.settled()
    rig.mend_disk()
    await take(rig, "proves the disk", pool="p", tenant="acme")
    await rig.pass_time(1)
    rig.publish(labelled("m"))
    assert not await is_open(rig, uuid="m-0")


@pytest.mark.parametrize("seed", range(5))
async def test_no_run_of_steps_that_names_nothing_opens_a_private_card(rig, seed):
    chance = random.Random(seed)
    await apply(rig, PRIVATE)
    for _ in range(25):
        with suppress(FailedPreconditionError):
            match chance.randrange(4):
                case 0:
                    rig.publish(labelled(**chance.choice([{}, {"team": "a"}, {"team": "b", "site": "fra"}])))
                case 1:
                    await apply(rig, {"name": "p", **chance.choice([{"selector": "team=b"}, {"site": "fra"}, PRIVATE])})
                case 2:
                    await apply(rig, **chance.choice([{"prune": True}, {"removed_names": ["p"]}]))
                case 3:
                    await apply(rig, {"name": "default", "sharing_ratio": chance.randint(1, 4)})
        assert not await is_open(rig)


async def test_a_security_pool_with_no_quantum_gets_one_that_suits_the_cost_of_a_switch(rig):
    async def quantum_after(**terms):
        await apply(rig, {"name": "p", **terms})
        return (await status(rig)).pool.time_quantum_ms

    assert await quantum_after(optimization=OPTIMIZATION_SECURITY) == 30_000
    assert await quantum_after(optimization=OPTIMIZATION_BALANCED) == 100
    assert await quantum_after(optimization=OPTIMIZATION_SECURITY) == 30_000
    assert await quantum_after(optimization=OPTIMIZATION_SECURITY, time_quantum_ms=100) == 100
    assert await quantum_after(optimization=OPTIMIZATION_SECURITY) == 100
