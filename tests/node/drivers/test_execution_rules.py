"""What a node lets an execution do, and how it keeps its output."""

import asyncio
import os
from dataclasses import replace

import pytest

from rackwise import FailedPreconditionError, InvalidArgumentError, PermissionDeniedError, UnavailableError
from rackwise.facts.workloads import check_workload
from rackwise.runtime.access.callers import ADMIN, current_caller
from rackwise.runtime.startup import StartupError
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node import service
from rackwise_node.containers.engine import Engine
from rackwise_node.containers.images import MAX_PULLS, Images
from rackwise_node.drivers.execution import plans
from rackwise_node.drivers.execution.executions import MAX_LIVE_PER_ALLOCATION, Executions
from rackwise_node.drivers.execution.folder import ExecutionFolder
from rackwise_node.drivers.execution.policy import User, user_for, volume
from rackwise_node.settings import NodeSettings
from rackwise_node.supervisor import streams
from rackwise_scheduler.relay import sessions
from rackwise_scheduler.relay.api import ExecutionServicer
from tests.node.fake_node import FakeNode, unprepared
from tests.node.workshop import USER

GUEST = User("guest", 54321, 54321, (), "/")


@pytest.mark.parametrize(
    ("user", "words"), [("", "needs execute_user"), ("root", "never runs as root"), ("no-such-user", "has no user")]
)
def test_a_node_does_not_start_with_execute_and_no_fit_user(user, words):
    with pytest.raises(StartupError, match=words):
        service.build(NodeSettings(execute="commands", execute_user=user), None, [])


def test_a_tenant_without_a_user_runs_nothing():
    with pytest.raises(PermissionDeniedError, match="no user for tenant other"):
        user_for(NodeSettings(execute_users={"acme": "nobody"}), "other", "ana")


@pytest.fixture
def mount(tmp_path):
    def of(path, *permitted, uids=(GUEST.uid,), read_only=False):
        entries = [f"{tmp_path}/{each}" for each in permitted or ("sets:ro", "home/{tenant}:rw")]
        wanted = pb.BindMount(host_path=f"{tmp_path}/{path}", container_path="/in", read_only=read_only)
        return volume(wanted, entries, "acme", uids).removeprefix(f"{tmp_path}/")

    for path in ("sets", "sets/cats", "sets-private", "home", "home/acme", "home/acme/out", "home/other", "open"):
        (tmp_path / path).mkdir(mode=0o755)
    (tmp_path / "open").chmod(0o777)
    return of


def test_only_permitted_folders_are_mounted(tmp_path, mount):
    (tmp_path / "home/acme/link").symlink_to(tmp_path / "home/other")
    (tmp_path / "sets/loop").symlink_to("loop")
    assert (mount("sets/cats"), mount("home/acme")) == ("sets/cats:/in:ro", "home/acme:/in:rw")
    for path in ("sets-private", "sets/../home/other", "home/other", "home/acme/link"):
        with pytest.raises(PermissionDeniedError, match="does not permit"):
            mount(path)
    for path in ("sets/dogs", "sets/loop"):
        with pytest.raises(FailedPreconditionError, match="does not exist"):
            mount(path)


def test_nothing_is_mounted_by_a_way_that_a_job_could_change(tmp_path, mount):
    (tmp_path / "home/acme").chmod(0o775)
    with pytest.raises(PermissionDeniedError, match="so mount that, and not out"):
        mount("home/acme/out")
    (tmp_path / "open/acme").symlink_to(tmp_path / "sets-private")
    (tmp_path / "alias").symlink_to("open/acme")
    for path, permitted in (("open/acme", "open/{tenant}"), ("sets-private", "open/{tenant}"), ("alias", "alias")):
        with pytest.raises(PermissionDeniedError, match=f"jobs can write to {tmp_path}/open$"):
            mount(path, permitted)
    with pytest.raises(PermissionDeniedError, match="jobs can write to"):
        mount("sets", uids=[os.geteuid()])
    (tmp_path / "open").chmod(0o1777)  # In which only its owner can replace the operator's link.
    assert mount("alias", "alias") == "sets-private:/in:rw"


def test_a_read_only_folder_cannot_be_written_through_the_one_around_it(mount):
    with pytest.raises(PermissionDeniedError, match="which is read-only"):
        mount("sets", "sets", "sets/cats:ro")
    assert mount("sets", "sets", "sets/cats:ro", read_only=True) == "sets:/in:ro"
    assert mount("sets/cats", "sets:ro", "sets/cats") == "sets/cats:/in:rw"


def test_an_image_gets_its_ports_and_its_secrets_stay_out_of_files_and_arguments(tmp_path):
    workload = pb.Workload(image="app", environment={"KEY": "mine"}, ports=[{"host_port": 8080, "container_port": 80}])
    options = plans.container_options(workload, AssignedShard(), GUEST, NodeSettings())
    plan = plans.image_plan(workload, ["docker"], options, "c", {}, {"RACKWISE_SECRET_A": "hush"}, tmp_path / "v")
    assert {"--publish=8080:80/tcp", "--user=54321:54321", "--env=RACKWISE_SECRET_A"} < set(plan["command"])
    assert not any(word in " ".join(plan["command"]) for word in ("hush", "mine"))
    assert "KEY=mine" in (tmp_path / "v").read_text().splitlines()
    assert ("hush" in (tmp_path / "v").read_text(), plan["environment"]["RACKWISE_SECRET_A"]) == (False, "hush")


def test_only_the_newest_output_is_kept_and_a_reader_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "SEGMENT_BYTES", 10)
    execution = ExecutionFolder.make(tmp_path / "n/a/e", pb.Receipt(), release_after=False)
    output = streams.Output(execution.path)
    for number in range(20):
        output.write(1, b"line %02d\n" % number)
    execution.end("LOST", "")
    pieces = [execution.read(0)]
    while not pieces[-1].HasField("receipt"):
        pieces.append(execution.read(pieces[-1].cursor))
    assert [each.skipped for each in pieces[:2]] == [True, False]
    assert [chunk.data for each in pieces for chunk in each.chunks] == [b"line %02d\n" % each for each in range(12, 20)]


async def test_a_supervisor_that_is_killed_is_found_out(tmp_path):
    execution = ExecutionFolder.make(tmp_path / "n/a/e", pb.Receipt(), release_after=False)
    plan = {"command": ["/bin/sh", "-c", "kill -9 $PPID"], "environment": {}, "directory": "/", "user": None}
    assert not execution.is_lost()
    await execution.start(plan | {"timeout_seconds": 0, "clean_up": []})
    async with asyncio.timeout(30):
        while not execution.is_lost():
            await asyncio.sleep(0.01)


async def ready(tmp_path, settings, count=1):
    """Readies that many executions of one allocation at once."""
    node = await FakeNode(tmp_path).start()
    node.follow_claims()
    node.scheduler.claimable["a"] = unprepared("a")
    executions, workload = Executions({"n1": node.agent}, settings, tmp_path, None), pb.Workload(command=["true"])
    requests = (
        pb.ExecuteRequest(allocation_id="a", execution_id=f"e{each}", workload=workload) for each in range(count)
    )
    return await asyncio.gather(*(executions.ready("n1", each) for each in requests), return_exceptions=True)


async def test_execute_is_off_unless_the_nodes_operator_turns_it_on(tmp_path, monkeypatch):
    (refusal,) = await ready(tmp_path, NodeSettings(execute_user=USER))
    assert refusal.reason == "EXECUTE_OFF"
    monkeypatch.setattr(sessions, "CONNECT_SECONDS", 0)
    with pytest.raises(UnavailableError, match="has not set `execute`"):
        await sessions.Sessions().ask("n1", pb.RelayResponse(), 1)


async def test_executions_that_come_at_once_cannot_pass_the_limit(tmp_path):
    answers = await ready(tmp_path, NodeSettings(execute="commands", execute_user=USER), MAX_LIVE_PER_ALLOCATION + 2)
    assert ["the limit" in each.message for each in answers if isinstance(each, Exception)] == [True, True]


async def test_only_a_few_images_are_pulled_at_once(tmp_path):
    script = f"cd {tmp_path}; [ $1 = pull ] || exit 1; touch $3.pull; ls *.pull | wc -l >> seen; sleep 0.1; rm $3.pull"
    images = Images(Engine(["sh", "-c", script, "-"]), {}, tmp_path)
    await asyncio.gather(*(images.for_tenant(f"i{each}", "") for each in range(2 * MAX_PULLS)), return_exceptions=True)
    seen = list(map(int, (tmp_path / "seen").read_text().split()))
    assert (len(seen), max(seen) <= MAX_PULLS) == (2 * MAX_PULLS, True)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "command is required"),
        ({"command": ["a\0"]}, "NUL"),
        ({"command": ["env"], "environment": {"RACKWISE_ALLOCATION_ID": "x"}}, "one of Rackwise's"),
        ({"command": ["env"], "ports": [{}]}, "required for ports"),
        ({"image": "--privileged"}, "not the name of an image"),
        ({"image": "oci-archive:etc/image.tar"}, "not the name of an image"),
        ({"image": "a", "ports": [{"host_port": 22, "container_port": 22}]}, "from 1024"),
        ({"image": "a", "mounts": [{"host_path": "/a", "container_path": "/b:rw,suid"}]}, "without a colon"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_workload_is_refused_with_its_cause(fields, words):
    with pytest.raises(InvalidArgumentError, match=words):
        check_workload(pb.Workload(**fields), 1)


async def test_an_operator_with_the_name_of_a_tenants_user_is_not_the_owner():
    async def find(allocation_id):
        return Allocation(id=allocation_id, job={"tenant": "acme", "user": "ana"}, asked_by_tenant=True)

    servicer, request = (
        ExecutionServicer(sessions.Sessions(), None, find, None),
        pb.SignalExecutionRequest(allocation_id="a"),
    )
    current_caller.set(replace(ADMIN, name="ana"))
    with pytest.raises(PermissionDeniedError, match="only acme/ana"):
        await servicer.SignalExecution(request)
    current_caller.set(replace(ADMIN, name="acme/ana", tenant="acme", user="ana"))
    with pytest.raises(FailedPreconditionError, match="has not been granted"):
        await servicer.SignalExecution(request)
