"""A submission makes jobs long after its call, and must stay within what its tenant and its pool allow."""

import pytest

from rackwise import FailedPreconditionError, NotFoundError, PermissionDeniedError, RefusedError, job
from rackwise.facts.annotations import EXECUTE_LABEL
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.pool_pb2 import ApplyPoolsRequest
from tests.scheduler.rig import node
from tests.scheduler.submissions.fleet import Fleet, seat
from tests.scheduler.tenancy.calls import set_pool, set_tenant


async def scale(fleet, name, replicas):
    return (await fleet.rig.call(pb.ScaleSubmissionRequest(name=name, replicas=replicas))).submission


async def test_replicas_and_arrays_count_against_their_tenants_part_of_the_queue(fleet):
    await fleet.submit("gate")
    held = {"after": [{"name": "gate"}]}
    for each in range(19):
        await fleet.submit(f"s{each}", service={"replicas": 1000}, **held)
    await fleet.submit("last", service={"replicas": 992}, **held)
    for too_many in (
        fleet.submit("more", service={"replicas": 8}, **held),
        fleet.submit("more", array={"last": 999}, **held),
        fleet.submit("last", service={"replicas": 1000}, request={"update": True}),
        scale(fleet, "last", 1000),
    ):
        with pytest.raises(RefusedError, match=r"tenant default .* limit of 20,000"):
            await too_many
    await scale(fleet, "last", 999)
    await scale(fleet, "s0", 0)
    await fleet.submit("more", array={"last": 999}, **held)
    await fleet.submit("more", needs={"tenant": "other"})


@pytest.mark.parametrize(
    ("terms", "words"), [({}, "a priority above 0"), ({"max_priority": 5, "suspended": True}, "is suspended")]
)
async def test_a_service_grows_only_on_its_tenants_present_terms(fleet, terms, words):
    ana = seat(fleet, "acme/ana")
    await set_tenant(fleet.rig, max_priority=5)
    await ana.submit("llm", needs={"priority": 5}, service={"replicas": 2})
    await set_tenant(fleet.rig, **terms)
    with pytest.raises(PermissionDeniedError, match=words):
        await scale(ana, "llm", 3)
    assert (await scale(ana, "llm", 1)).service.replicas == 1


async def test_an_unknown_tenant_gains_nothing_by_the_name_of_its_live_job(fleet):
    await fleet.rig.allocate(job("train", tenant="zeta"))
    await set_tenant(fleet.rig)
    with pytest.raises(NotFoundError, match="there is no tenant zeta"):
        await fleet.submit("train", needs={"tenant": "zeta"}, array={"last": 9})


async def test_a_pool_stays_while_a_submission_that_is_not_yet_queued_needs_it(fleet):
    await fleet.rig.call(ApplyPoolsRequest(pools=[{"name": "big", "nodes": ["b"]}]))
    await fleet.submit("prepare")
    await fleet.submit("train", needs={"pool": "big"}, after=[{"name": "prepare"}])
    with pytest.raises(FailedPreconditionError, match="while it has default/train"):
        await fleet.rig.call(ApplyPoolsRequest(removed_names=["big"]))


async def test_a_timeout_may_be_the_whole_time_limit_and_a_service_gets_no_default(rig, fleet):
    await set_pool(rig, default_duration={"seconds": 600}, max_duration={"seconds": 3600})
    asked = {"plain": {}, "short": {"timeout": {"seconds": 900}}, "whole": {"timeout": {"seconds": 3600}}}
    asked["service"] = {"service": {"replicas": 1}}
    given = [(await fleet.submit(name, **fields)).job.max_duration.seconds for name, fields in asked.items()]
    assert given == [600, 930, 3600, 3600]
    with pytest.raises(PermissionDeniedError, match="at most 1h, and its timeout is 2h"):
        await fleet.submit("long", timeout={"seconds": 7200})


async def test_a_refusal_tells_nodes_that_run_nothing_from_nodes_that_are_too_old(rig):
    with pytest.raises(FailedPreconditionError, match="turns that on"):
        await Fleet(rig).submit("early")
    rig.publish(node("older", labels={EXECUTE_LABEL: "commands"}))
    with pytest.raises(FailedPreconditionError, match="must upgrade them"):
        await Fleet(rig).submit("early")
