"""Lone jobs, arrays, dependencies and retries."""

import asyncio

import pytest
from sqlalchemy import select

from rackwise import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    job,
)
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.inventory_pb2 import NODE_STATE_SILENT
from rackwise.v1.maintenance_pb2 import TakeOfflineRequest
from rackwise.v1.scheduler_pb2 import EvictRequest
from rackwise_scheduler.state.submissions import MOST_QUEUED
from rackwise_scheduler.store.tables import WORKLOADS
from tests.scheduler.submissions.fleet import CANCELLED, FAILED, RUNNING, SUCCEEDED, WAITING, Fleet, host

HOUR = 3600


async def test_a_job_starts_only_when_every_shard_is_prepared_and_its_record_tells_how_it_ended(fleet):
    await fleet.submit("train", needs={"nodes": 2})
    (held,) = await fleet.allocations()
    first, second = (shard.node for shard in held.shards)
    prepared = {"state": states.RUN_STATE_PREPARED, "meeting_port": 29500}
    assert not (await fleet.report(held, second, host=second, **prepared)).HasField("start")
    assert await fleet.states("train") == [WAITING]
    start = (await fleet.report(held, first, host=first, **prepared)).start
    assert (start.host, start.meeting_port, await fleet.states("train")) == (first, 29500, [RUNNING])

    use = {"mean_utilization_percent": 60, "peak_utilization_percent": 90, "peak_memory_mib": 7, "readings": 3}
    await fleet.end("train", 137, rank=1, cause=states.END_CAUSE_OUT_OF_MEMORY, message="no memory", gpu_use=use)
    (record,) = await fleet.jobs("train")
    (attempt,) = record.history
    assert (record.state, record.exit_status, record.attempts, record.command) == (FAILED, 137, 1, ["train", "-x"])
    assert (attempt.cause, attempt.signal, attempt.message) == (
        states.END_CAUSE_OUT_OF_MEMORY,
        "KILL",
        f"on {second}, no memory",
    )
    assert (attempt.nodes, attempt.gpu_use.peak_utilization_percent) == ([first, second], 90)
    assert ((await fleet.get("train")).exit_status, await fleet.allocations()) == (137, [])


async def test_a_failure_is_retried_after_a_wait_that_doubles(fleet):
    await fleet.submit("flaky", retries=2, backoff={"seconds": 2})
    await fleet.settle()
    for wait_seconds in (2, 4):
        await fleet.end("flaky", 3)
        await fleet.settle(wait_seconds - 0.5)
        (record,) = await fleet.jobs("flaky")
        assert (record.state, "status 3; it is tried again at" in record.message) == (WAITING, True)
        await fleet.settle(0.5)
    await fleet.end("flaky", 4)
    (record,) = await fleet.jobs("flaky")
    assert (record.state, [each.exit_status for each in record.history]) == (FAILED, [3, 3, 4])


async def test_preemption_a_drain_and_a_restarted_host_use_no_retry(fleet):
    await fleet.submit("low", needs={"gpus": 2, "preemptible": True}, allowed_nodes=["a"])
    await fleet.settle()
    await fleet.submit("urgent", needs={"gpus": 2, "priority": 5}, allowed_nodes=["a"])
    await fleet.settle(1)
    await fleet.end("urgent")
    await fleet.end("low", 125, cause=states.END_CAUSE_NODE_LOST)
    await fleet.rig.call(TakeOfflineRequest(node="a", drain=True))
    await fleet.settle()
    (record,) = await fleet.jobs("low")
    causes = [states.END_CAUSE_PREEMPTED, states.END_CAUSE_NODE_LOST, states.END_CAUSE_DRAINED]
    assert ([each.cause for each in record.history], record.state, record.failures) == (causes, WAITING, 0)
    assert "preempted by job 'urgent'" in record.history[0].message


async def test_an_operators_eviction_and_no_requeue_end_a_job(fleet):
    await fleet.submit("evicted", allowed_nodes=["a"])
    await fleet.submit("once", no_requeue=True, allowed_nodes=["b"])
    await fleet.settle()
    await fleet.rig.call(EvictRequest(job_id="evicted", reason="not here"))
    await fleet.rig.call(TakeOfflineRequest(node="b", drain=True))
    await fleet.settle()
    ended = [(each.state, each.message) for each in await fleet.jobs(states=[FAILED, CANCELLED])]
    assert ended == [(CANCELLED, "not here"), (FAILED, "node b is being drained")]


@pytest.mark.parametrize("replace_after", [None, {"seconds": 5}], ids=["waits", "asked"])
async def test_a_job_on_a_silent_node_moves_only_if_it_asked_and_its_old_claim_stays(fleet, replace_after):
    await fleet.submit("train", replace_after=replace_after)
    await fleet.settle()
    (old,) = await fleet.allocations()
    fleet.down.add(lost := old.shards[0].node)
    fleet.rig.publish(host(lost, state=NODE_STATE_SILENT))
    await fleet.settle(4.5)
    assert len(await fleet.allocations()) == 1
    await fleet.settle(1)
    now = [(each.state, each.shards[0].node == lost) for each in await fleet.allocations()]
    moved = [(states.ALLOCATION_STATE_RELEASING, True), (states.ALLOCATION_STATE_ACTIVE, False)]
    assert now == (moved if replace_after else [(states.ALLOCATION_STATE_ACTIVE, True)])


async def test_a_rank_that_crashes_because_its_peers_node_has_died_uses_no_retry(fleet):
    fleet.rig.publish(host("c"))
    await fleet.submit("train", needs={"nodes": 2}, replace_after={"seconds": 2})
    await fleet.settle()
    (old,) = await fleet.allocations()
    fleet.down.add(lost := old.shards[1].node)
    await fleet.end("train", 1)
    fleet.rig.publish(host(lost, state=NODE_STATE_SILENT))
    await fleet.settle(11)
    (record,) = await fleet.jobs("train")
    assert (record.state, record.attempts, record.failures) == (RUNNING, 2, 0)
    assert (record.history[0].cause, lost in record.history[0].message) == (states.END_CAUSE_NODE_LOST, True)


async def test_each_job_of_an_array_that_finds_no_place_in_time_says_its_own_wait(fleet):
    await fleet.submit("first")
    await fleet.submit(
        "sweep", array={"last": 1, "most_at_once": 1}, queue_timeout={"seconds": 2}, needs={"nodes": 2, "gpus": 2}
    )
    await fleet.settle(6)
    assert [each.message for each in await fleet.jobs("sweep")] == ["it found no place within 2 s"] * 2


async def test_a_waiting_array_is_one_record_and_its_jobs_are_all_listed(fleet):
    await fleet.submit("sweep", array={"first": 5, "last": 100_004})
    await fleet.settle()
    assert len(await fleet.allocations()) == 4 + MOST_QUEUED
    counts = (await fleet.get("sweep")).counts
    assert (counts.running, counts.waiting) == (4, 99_996)
    assert sum(1 + each.more_waiting for each in await fleet.jobs()) == 100_000
    seen, token = [], ""
    for _ in range(3):
        page = await fleet.rig.call(pb.ListJobsRequest(name="sweep", page_size=7, page_token=token))
        seen, token = seen + [each.index for each in page.jobs], page.next_page_token
    assert seen == list(range(5, 26))
    assert [each.id for each in await fleet.jobs("sweep", index=99_000)] == ["sweep.99000"]

    await fleet.rig.call(pb.StopSubmissionRequest(name="sweep"))
    await fleet.settle()
    assert ((await fleet.get("sweep")).counts.cancelled, await fleet.allocations()) == (100_000, [])
    assert (await fleet.jobs("sweep", index=99_000))[0].state == CANCELLED


async def test_an_array_runs_no_more_than_its_limit_and_gives_its_first_failure(fleet):
    await fleet.submit("sweep", array={"last": 3, "most_at_once": 2})
    await fleet.settle()
    assert await fleet.states("sweep") == [RUNNING, RUNNING, WAITING, WAITING]
    for index, status in ((1, 7), (2, 9), (0, 0), (3, 0)):
        assert len(await fleet.allocations()) <= 2
        await fleet.end(f"sweep.{index}", status)
    assert await fleet.states("sweep") == [SUCCEEDED, FAILED, FAILED, SUCCEEDED]
    assert ((ended := await fleet.get("sweep")).state, ended.exit_status) == (FAILED, 7)


async def test_a_dependency_must_succeed_unless_any_end_will_do(fleet):
    await fleet.submit("prepare", array={"last": 1})
    await fleet.submit("train", after=[{"name": "prepare"}])
    await fleet.submit("score", after=[{"name": "train"}], array={"last": 2})
    await fleet.submit("tidy", after=[{"name": "prepare", "after_any_end": True}])
    await fleet.settle()
    assert (await fleet.jobs("train"))[0].message == "it waits for 'prepare' to end"
    await fleet.end("prepare.0", 1)
    assert [await fleet.states(each) for each in ("train", "score", "tidy")] == [
        [CANCELLED],
        [CANCELLED] * 3,
        [WAITING],
    ]
    last = (await fleet.jobs("score"))[-1]
    assert (last.cause, last.message) == (states.END_CAUSE_DEPENDENCY, "it depends on 'train', which was cancelled")
    await fleet.end("prepare.1")
    await fleet.end("tidy")
    await fleet.submit("late", after=[{"name": "prepare"}])
    await fleet.submit("later", after=[{"name": "tidy"}])
    await fleet.settle()
    assert [await fleet.states(each) for each in ("late", "later")] == [[CANCELLED], [RUNNING]]


async def test_a_retried_submit_has_the_effect_of_one_even_after_its_end(fleet):
    first = await fleet.submit("train", request={"request_id": "r1"})
    assert (await fleet.submit("train", request={"request_id": "r1"})).id == first.id
    with pytest.raises(AlreadyExistsError, match="live submission named 'train'"):
        await fleet.submit("train", request={"request_id": "r2"})
    await fleet.settle()
    await fleet.end("train")
    await fleet.rig.restart()
    assert (await fleet.submit("train", request={"request_id": "r1"})).state == SUCCEEDED
    assert (await fleet.submit("train", request={"request_id": "r2"})).id != first.id
    await fleet.settle()
    await fleet.end("train")
    assert (await fleet.submit("train", request={"request_id": "r1"})).id == first.id


async def test_a_dependency_on_one_job_of_an_array_is_refused_as_such(fleet):
    await fleet.submit("sweep", array={"last": 3})
    with pytest.raises(InvalidArgumentError, match="only wait for all of 'sweep'"):
        await fleet.submit("score", after=[{"name": "sweep.1"}])


async def test_copies_of_a_submit_make_one_submission_even_if_that_ends_at_once(fleet):
    await fleet.submit("broken")
    await fleet.rig.call(pb.StopSubmissionRequest(name="broken"))
    for_another = {"needs": {"user": "ana"}, "request": {"request_id": "r"}}
    copies = (fleet.submit("doomed", after=[{"name": "broken"}], **for_another) for _ in range(3))
    assert len({each.id for each in await asyncio.gather(*copies)}) == 1


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"after": [{"name": "x"}]}, InvalidArgumentError, "which is a cycle"),
        ({"after": [{"name": "nobody"}]}, NotFoundError, "no submission named 'nobody'"),
        ({"array": {"last": 5_000_000}}, InvalidArgumentError, "the limit is 1,000,000"),
        ({"array": {"first": 3, "last": 2}}, InvalidArgumentError, "array.last"),
        ({"workload": {"command": ["a"], "script": b"x" * (2 << 20)}}, InvalidArgumentError, "workload.script has"),
        ({"workload": {"command": ["a"], "output_path": "%q"}}, InvalidArgumentError, "it knows %j"),
        ({"workload": {"command": ["a"], "standard_input": True}}, InvalidArgumentError, "need a caller"),
        ({"service": {"replicas": 1}, "retries": 1}, InvalidArgumentError, "always starts again"),
        ({"needs": {"gpus": 3}}, RefusedError, "even in an idle fleet"),
        ({"needs": {"annotations": {"rackwise/secrets": "KEY"}}}, InvalidArgumentError, "lacks 'KEY'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_names_its_cause_and_stores_nothing(fleet, fields, error, words):
    revision = fleet.rig.journal.next_revision
    with pytest.raises(error, match=words):
        await fleet.submit("x", **fields)
    assert (fleet.rig.journal.next_revision, await fleet.rig.journal.database.read(select(WORKLOADS))) == (revision, [])


async def test_a_fleet_that_runs_no_submissions_says_how_to_turn_them_on(rig):
    with pytest.raises(FailedPreconditionError, match=r"`execute: \[commands\]` and `execute_user`"):
        await Fleet(rig).submit("train")


async def test_a_submission_that_could_not_be_stored_never_runs_and_an_end_is_not_lost(fleet):
    await fleet.submit("first")
    await fleet.submit("second", after=[{"name": "first"}])
    await fleet.settle()
    (held,) = await fleet.allocations()
    fleet.rig.break_disk()
    with pytest.raises(UnavailableError):
        await fleet.submit("lost")
    with pytest.raises(UnavailableError):
        await fleet.report(held, held.shards[0].node, state=states.RUN_STATE_ENDED, cause=states.END_CAUSE_EXITED)
    fleet.rig.mend_disk()
    assert [(each.id, each.state) for each in await fleet.jobs()] == [("first", RUNNING), ("second", WAITING)]
    await fleet.end("first")
    assert [(each.id, each.state) for each in await fleet.jobs()] == [("second", RUNNING)]


async def test_a_job_waits_while_a_plain_allocation_has_its_name(fleet):
    taken = await fleet.rig.allocate(job("sweep.1"))
    await fleet.submit("sweep", array={"last": 1})
    await fleet.settle()
    assert (await fleet.jobs("sweep"))[1].message == "another live job of its tenant has its name"
    await fleet.rig.release(taken)
    await fleet.settle(1)
    assert await fleet.states("sweep") == [RUNNING, RUNNING]


async def test_each_waiting_job_has_an_expected_start_or_the_reason_for_none(fleet):
    whole = {"needs": {"gpus": 2, "grace": 0}, "allowed_nodes": ["a"]}
    await fleet.submit("timed", array={"last": 2}, timeout={"seconds": HOUR}, **whole)
    await fleet.submit("endless", **whole)
    await fleet.submit("last", **whole)
    await fleet.settle()
    now_seconds, jobs = fleet.rig.clock.now_ns() // 10**9, (await fleet.jobs())[1:]
    waits = [each.waiting.expected_start_time.seconds - now_seconds for each in jobs[:3]]
    assert waits == [turns * (HOUR + 30) for turns in (1, 2, 3)]
    assert "every job that has a time limit" in jobs[3].waiting.why_no_expected_start


async def test_a_list_of_waiting_jobs_has_the_rest_of_an_array_that_runs_all_it_may(fleet):
    await fleet.submit("sweep", array={"last": 49, "most_at_once": 2})
    await fleet.submit("score", after=[{"name": "sweep"}], array={"last": 4})
    await fleet.settle()
    waiting = await fleet.jobs(states=[WAITING])
    assert [(each.id, each.more_waiting) for each in waiting] == [("sweep.2", 47), ("score.0", 4)]
    assert waiting[0].message == "at most 2 of its array run at once"
    assert await fleet.jobs(states=[WAITING], user="another") == await fleet.jobs(states=[WAITING], tenant="zeta") == []
