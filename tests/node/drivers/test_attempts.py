"""Submitted jobs on a real node, with no caller attached."""

from unittest.mock import AsyncMock, Mock

import psutil
import pytest

from rackwise import NotFoundError, UnauthenticatedError, job
from rackwise.job_secrets import escrow
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.execute_pb2 import Workload
from rackwise_node.drivers.attempts.attempt import Attempt
from tests.processes import eventually

WAIT_FOR_GO = "echo start $RACKWISE_ATTEMPT >> story; until [ -e go ]; do sleep 0.05; done; echo done"


@pytest.fixture
def submit(shop, name):
    def submit(script, *, workload=None, secrets=None, gpus=0, **fields):
        request = pb.SubmitRequest(
            submission=pb.Submission(job=job(name, gpus=gpus, cpu_milli=100), **fields),
            workload=Workload(**{"command": ["sh", "-c", script]} | (workload or {})),
        )
        escrow(shop.client, request.submission.job, request.workload, secrets or {})
        shop.client.call(request)

    yield submit
    shop.client.call(pb.StopSubmissionRequest(name=name, grace={}))


def ended(shop, name):
    list(shop.client.stream(pb.WaitSubmissionRequest(name=name)))
    return shop.client.call(pb.ListJobsRequest(name=name)).jobs[0]


def kept(shop, attempt):
    responses = shop.client.stream(pb.ReadKeptOutputRequest(allocation_id=attempt.allocation_id))
    return b"".join(chunk.data for each in responses for chunk in each.shard.chunks).decode()


def test_a_stored_script_runs_in_its_folder_and_each_attempt_keeps_its_output(shop, name, submit, open_folder):
    script = b'#!/bin/sh\necho "$1 $RACKWISE_ATTEMPT in $PWD"; [ $RACKWISE_ATTEMPT = 2 ] || exit 3\n'
    place = {"preferred_directory": str(open_folder), "output_path": "logs/%j.txt"}
    submit("", workload={"command": ["./gone.sh", "try"], "script": script, **place}, retries=1, backoff={"nanos": 1})
    record, lines = ended(shop, name), [f"try {each} in {open_folder}\n" for each in (1, 2)]
    assert (record.state, [each.exit_status for each in record.history]) == (pb.JOB_STATE_SUCCEEDED, [3, 0])
    assert [kept(shop, each) for each in record.history] == lines
    assert (open_folder / f"logs/{name}.txt").read_text() == "".join(lines)


@pytest.mark.parametrize(
    ("workload", "fields", "cause", "status", "words"),
    [
        (
            {"command": ["no-such-program"]},
            {},
            states.END_CAUSE_NOT_STARTED,
            127,
            "no-such-program: No such file or directory; a job has your PATH only with -e PATH",
        ),
        ({"output_path": "/proc/none"}, {}, states.END_CAUSE_NOT_STARTED, 126, "cannot write its output"),
        ({}, {"timeout": {"seconds": 1}}, states.END_CAUSE_TIMEOUT, 124, "more than 1 s"),
    ],
    ids=["program", "output", "timeout"],
)
def test_a_failure_is_recorded_with_its_cause(shop, name, submit, workload, fields, cause, status, words):
    submit("sleep 60", workload=workload, **fields)
    record = ended(shop, name)
    assert (record.state, record.cause, record.exit_status) == (pb.JOB_STATE_FAILED, cause, status)
    assert words in record.message


@pytest.mark.slow
def test_an_image_runs(shop, name, submit, podman):
    submit("echo $RACKWISE_JOB_ID", workload={"image": podman.image("")})
    assert kept(shop, ended(shop, name).history[0]) == f"{name}\n"


@pytest.mark.slow
def test_a_job_outlives_a_crash_of_rackwise_and_is_not_started_again(shop, name, submit, open_folder):
    submit(WAIT_FOR_GO, workload={"working_directory": str(open_folder)}, gpus=1)
    eventually((open_folder / "story").exists)
    shop.two_more_samples(0)
    shop.restart(meanwhile=(open_folder / "go").touch)
    record = ended(shop, name)
    assert (record.state, (open_folder / "story").read_text()) == (pb.JOB_STATE_SUCCEEDED, "start 1\n")
    assert kept(shop, record.history[0]) == "done\n"


@pytest.mark.slow
def test_a_job_whose_supervisor_is_lost_runs_again_as_a_new_attempt_and_uses_no_retry(shop, name, submit, open_folder):
    submit(WAIT_FOR_GO, workload={"working_directory": str(open_folder)})
    eventually((open_folder / "story").exists)
    (held,) = shop.client.list_allocations()
    (folder,) = shop.state.resolve().glob(f"**/{held.id}/main")
    for process in psutil.process_iter(["cmdline"]):
        if str(folder) in (process.info["cmdline"] or ()):
            process.kill()
    eventually(lambda: "start 2" in (open_folder / "story").read_text())
    (open_folder / "go").touch()
    record = ended(shop, name)
    assert [each.cause for each in record.history] == [states.END_CAUSE_NODE_LOST, states.END_CAUSE_EXITED]
    assert (record.state, record.failures) == (pb.JOB_STATE_SUCCEEDED, 0)


@pytest.mark.slow
def test_a_job_that_its_cards_fault_has_crashed_runs_again_and_uses_no_retry(shop, name, submit, open_folder):
    submit(f"{WAIT_FOR_GO}; [ $RACKWISE_ATTEMPT != 1 ]", workload={"working_directory": str(open_folder)}, gpus=1)
    eventually((open_folder / "story").exists)
    (held,) = shop.client.list_allocations()
    slot = shop.uuids.index(held.shards[0].devices[0].uuid)
    shop.two_more_samples(slot)  # So that the crash comes before the next one.
    shop.double.raise_xid(slot, 79)
    (open_folder / "go").touch()
    record = ended(shop, name)
    assert (record.state, record.failures) == (pb.JOB_STATE_SUCCEEDED, 0)
    assert (record.history[0].cause, "XID 79" in record.history[0].message) == (states.END_CAUSE_HARDWARE_FAULT, True)


async def test_an_end_is_reported_until_the_scheduler_has_heard_it():
    """A refusal of the node's credential passes, and a job whose end was dropped would hold its cards for ever."""
    held = AssignedShard(allocation_id="a1", allocation_state=states.ALLOCATION_STATE_ACTIVE)
    held.shard.run.state = states.RUN_STATE_PREPARED
    agent, executions, scheduler = Mock(shares=AsyncMock()), Mock(), AsyncMock()
    agent.holdings.shard_of.return_value, agent.holdings.forgotten = held, ()
    executions.find.side_effect = NotFoundError("its host has restarted")
    scheduler.report_run.side_effect = [UnauthenticatedError("its certificate has expired"), None]
    await Attempt(agent, executions, scheduler, held).run()
    assert [each.args[2].state for each in scheduler.report_run.await_args_list] == [states.RUN_STATE_ENDED] * 2


def test_a_secret_reaches_the_job_and_no_store(shop, name, submit):
    submit('[ "$RACKWISE_SECRET_KEY" = "$(echo hush-1234 | tr 1234 4321)" ]', secrets={"KEY": "hush-4321"}, gpus=1)
    record = ended(shop, name)
    assert record.state == pb.JOB_STATE_SUCCEEDED, record.message
    assert not [each for each in shop.state.rglob("*") if each.is_file() and b"hush-4321" in each.read_bytes()]
