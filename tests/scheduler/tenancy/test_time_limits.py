import pytest

from rackwise import InvalidArgumentError, PermissionDeniedError, Pool, job
from rackwise.v1.pool_pb2 import ApplyPoolsRequest
from rackwise.v1.submission_pb2 import ScaleSubmissionRequest
from tests.scheduler.submissions.fleet import Fleet, host
from tests.scheduler.tenancy.calls import HOUR, find, in_state, queue, set_pool, set_tenant, skip, take


def hours(default=None, most=None):
    given = {"default_duration": default, "max_duration": most}
    return {name: {"seconds": count * HOUR} for name, count in given.items() if count is not None}


@pytest.mark.parametrize(
    ("pool", "tenant", "expected"),
    [
        (hours(), hours(), 0),
        (hours(2), hours(), 2),
        (hours(most=8), hours(), 8),
        (hours(2, 8), hours(4), 4),
        (hours(2, 8), hours(12), 8),
        (hours(6), hours(most=3), 3),
    ],
)
async def test_a_job_that_gives_no_max_duration_gets_the_default(rig, pool, tenant, expected):
    await set_pool(rig, **pool)
    await set_tenant(rig, **tenant)
    assert (await take(rig, "j", tenant="acme")).job.max_duration.seconds == expected * HOUR


async def test_the_shorter_of_the_two_greatest_binds_and_is_named(rig):
    await set_pool(rig, **hours(1, 8))
    await set_tenant(rig, **hours(most=4))
    await take(rig, "j", tenant="acme", max_duration=4 * HOUR)
    for tenant, words in (("acme", "tenant acme lets a job run for at most 4h"), ("", "pool default .* 8h, .* is 9h")):
        with pytest.raises(PermissionDeniedError, match=words):
            await take(rig, "long", tenant=tenant, max_duration=9 * HOUR)
    assert (await take(rig, "zero", max_duration=0)).job.max_duration.seconds == HOUR


async def test_the_default_gives_an_expected_start_and_ends_the_job(rig):
    await set_pool(rig, **hours(2))
    first = await take(rig, "first", 8)
    await queue(rig, "next", 8)
    assert (await find(rig, "next")).waiting.expected_start_time.seconds == first.grant_time.seconds + 2 * HOUR
    await skip(rig, 2 * HOUR + 1)
    assert in_state(rig, "active") == {"next"}


async def test_a_retry_gets_its_allocation_whatever_has_become_of_the_limits(rig):
    await set_pool(rig, **hours(2))
    first = await rig.allocate(job("j", gpus=1), request_id="r")
    for terms in (hours(most=1), hours()):
        await set_pool(rig, **terms)
        assert (await rig.allocate(job("j", gpus=1), request_id="r")).id == first.id


async def test_a_service_can_grow_after_the_greatest_was_lowered_and_its_new_replicas_keep_to_that(rig):
    rig.publish(host("a"))
    await set_pool(rig, **hours(most=8))
    await (fleet := Fleet(rig)).submit("web", needs={"gpus": 1}, service={"replicas": 1})
    await fleet.settle()
    await set_pool(rig, **hours(most=2))
    await rig.call(ScaleSubmissionRequest(name="web", replicas=2))
    await fleet.settle()
    assert [(await find(rig, f"web.{index}")).job.max_duration.seconds // HOUR for index in (0, 1)] == [8, 2]


async def test_pruning_keeps_the_greatest(rig):
    await set_pool(rig, **hours(2, 8))
    await rig.call(ApplyPoolsRequest(pools=[Pool(name="default")], prune=True))
    assert (await take(rig, "j")).job.max_duration.seconds == 8 * HOUR


@pytest.mark.parametrize("setter", [set_pool, set_tenant])
@pytest.mark.parametrize(
    ("terms", "words"), [(hours(9, 8), "longer than"), (hours(most=0), "is 0"), (hours(-1), "default")]
)
async def test_limits_that_make_no_sense_are_refused(rig, setter, terms, words):
    with pytest.raises(InvalidArgumentError, match=words):
        await setter(rig, **terms)
