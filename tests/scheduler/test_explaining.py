import pytest

from rackwise import InvalidArgumentError, job
from rackwise.limits import MAX_STATUS_BYTES
from rackwise.v1 import scheduler_pb2 as pb
from tests.scheduler.building import budget, racked


def counts(explanation):
    return [(each.reason, each.nodes) for each in explanation.rejections]


async def test_a_placed_job_keeps_the_rejections_of_its_grant(rig):
    rig.publish(racked("hot"), racked("cool", rack="r2"), budget(1000))
    held = await rig.allocate(job("j", gpus=4))
    rig.publish(budget(100_000))
    await rig.release(held)
    await rig.restart()
    response = await rig.call(pb.ExplainRequest(job_id="j"))
    assert (response.allocation.shards[0].node, response.explanation.nodes) == ("cool", 3)
    assert counts(response.explanation) == [("POWER_LIMIT", 1), ("TOO_FEW_GPUS", 1)]
    assert response.explanation.rejections[0].subject == "rack:r1"


async def test_a_dry_run_is_explained_and_books_nothing(rig):
    rig.publish(racked("a"))
    response = await rig.call(pb.ExplainRequest(job=job("j", gpus=4)))
    assert (response.reason, response.allocation.shards[0].node, counts(response.explanation)) == (
        "",
        "a",
        [("TOO_FEW_GPUS", 1)],
    )
    assert (await rig.allocate(job("j", gpus=4), validate_only=True)).explanation == response.explanation
    assert rig.journal.revision == 0


async def test_a_refusal_on_many_racks_is_counted_in_full_with_a_few_examples_from_different_ones(rig):
    for index in range(40):
        rig.publish(racked(f"a{index}", rack=f"r{index // 2}"), budget(1000 + index, f"rack:r{index // 2}"))
    response = await rig.call(pb.ExplainRequest(job=job("j", gpus=4)))
    assert (response.reason, counts(response.explanation)) == (
        "POWER_LIMIT",
        [("POWER_LIMIT", 40), ("TOO_FEW_GPUS", 1)],
    )
    power = response.explanation.rejections[0]
    assert [text.split()[0] for text in (power.message, *power.more_examples)] == [
        f"rack:r{n}" for n in range(19, 14, -1)
    ]
    assert response.ByteSize() < MAX_STATUS_BYTES


async def test_explain_takes_a_job_to_try_or_a_granted_one_but_not_both(rig):
    for request in (pb.ExplainRequest(), pb.ExplainRequest(job=job("j"), job_id="j")):
        with pytest.raises(InvalidArgumentError):
            await rig.call(request)
