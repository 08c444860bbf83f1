"""The demo, and the real grpcurl against it."""

import json
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from rackwise import Client, job
from rackwise.v1.execute_pb2 import Workload
from rackwise.v1.power_sharing_pb2 import ListNodePowerRequest
from rackwise.v1.submission_pb2 import JOB_STATE_SUCCEEDED
from tests.checker import check, fetch_history
from tests.processes import Server, eventually, run_rackwise
from tests.programs import require_program

SERVICES = [f"rackwise.v1.{name}Service" for name in ("Scheduler", "Inventory", "Facility", "Attestation")]
ALLOCATE = "rackwise.v1.SchedulerService/Allocate"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    log_path = tmp_path_factory.mktemp("demo") / "demo.log"
    without_groups = {"RACKWISE_CONTAIN_JOBS": "false"}  # As for anyone but root.
    with Server(log_path, "demo", "--listen", "127.0.0.1:0", environment=without_groups) as server:
        yield server.wait_ready()
        server.stop()


@pytest.fixture
def grpcurl(demo):
    program = require_program("grpcurl")

    def run(*arguments, data=None):
        request = () if data is None else ("-d", json.dumps(data))
        command = [program, "-plaintext", *request, demo.address, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return done.stdout + done.stderr

    return run


def processes_that_name(address):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [path] * (address.encode() in path.read_bytes())
    return found


def test_the_demo_shows_where_jobs_went_and_why_others_were_refused(demo):
    assert demo.output.startswith("The console is at http://127.0.0.1:")
    assert "simulated" in demo.output
    assert re.search(r"research +pretrain-1 +active +r01-n\d +8 x H100-80GB", demo.output)
    assert re.search(r"Refused \(POWER_LIMIT\).*rack:fra/a/1/r01", demo.output)
    assert re.search(r"outside +render +active", demo.output)
    assert check(fetch_history(demo.address)) == []


def test_its_jobs_really_run_and_its_service_answers(demo):
    with Client(demo.address, insecure=True) as client:
        endpoint, *_ = eventually(lambda: client.list_endpoints("chat", tenant="apps"), 60)
    assert httpx.get(f"http://{endpoint.address}", trust_env=False).text.startswith("hello from SIM-r04-")
    eventually(lambda: "step 1 of" in run_rackwise("logs", "research/llm-1", "--server", demo.address).stdout)


@pytest.mark.parametrize(
    ("name", "workload", "runs"),
    [
        ("listed", Workload(command=["demo-train", "0"]), True),
        ("own", Workload(command=["true"]), False),
        ("preloaded", Workload(command=["demo-train", "0"], environment={"LD_PRELOAD": "/x.so"}), False),
        ("writes", Workload(command=["demo-train", "0"], output_path="/tmp/x"), False),
    ],
)
def test_anyone_may_call_it_so_it_runs_only_its_own_programs(demo, name, workload, runs):
    with Client(demo.address, insecure=True) as client:
        client.wait_submission(submission := client.submit(job(name, models="L40S"), workload))
        (ended,) = client.list_jobs(submission)
    assert (ended.state == JOB_STATE_SUCCEEDED, "runs only demo-train" in ended.message) == (runs, not runs)


def test_ctrl_c_stops_the_demo_quietly_and_leaves_nothing(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with Server(tmp_path / "demo.log", "demo", "--listen", "127.0.0.1:0", environment={"TMPDIR": scratch}) as server:
        before = server.wait_ready().output
        eventually(lambda: processes_that_name(server.address))
        assert server.stop(signal.SIGINT) == 0
    assert processes_that_name(server.address) == []
    assert server.output.strip() == before.strip()
    assert list(scratch.iterdir()) == []


@pytest.mark.sdk
def test_the_printed_grpcurl_line_books_a_gpu(demo):
    _, *arguments = shlex.split(re.search(r"grpcurl .*", demo.output)[0])
    printed = subprocess.run([require_program("grpcurl"), *arguments], capture_output=True, check=True, timeout=60)
    assert json.loads(printed.stdout)["allocation"]["state"] == "ALLOCATION_STATE_ACTIVE"


@pytest.mark.sdk
def test_grpcurl_lists_and_describes_every_service(grpcurl):
    listed = grpcurl("list").split()
    assert {*SERVICES, "grpc.health.v1.Health"} <= set(listed)
    for service in listed:
        assert "rpc " in grpcurl("describe", service)
    assert "int32 gpus = 4" in grpcurl("describe", "rackwise.v1.Job")


@pytest.mark.sdk
@pytest.mark.parametrize(
    ("method", "field"),
    [
        ("SchedulerService/ListAllocations", "allocations"),
        ("InventoryService/ListNodes", "nodes"),
        ("FacilityService/ListDomains", "domains"),
        ("AttestationService/ListVerdicts", "verdicts"),
    ],
)
def test_grpcurl_pages_through_each_service_and_is_told_of_a_wrong_token(grpcurl, method, field):
    first = json.loads(grpcurl(f"rackwise.v1.{method}", data={"page_size": 1}))
    token = first.get("nextPageToken") or first["next_page_token"]  # Its spelling depends on grpcurl's version.
    second = json.loads(grpcurl(f"rackwise.v1.{method}", data={"page_size": 1, "page_token": token}))
    assert len(first[field]) == len(second[field]) == 1
    assert first[field] != second[field]
    assert re.search(
        r"InvalidArgument\s+Message: page_token", grpcurl(f"rackwise.v1.{method}", data={"page_token": "x"})
    )


@pytest.mark.sdk
@pytest.mark.parametrize("service", ["", *SERVICES])
def test_grpcurl_finds_each_service_healthy(grpcurl, service):
    assert json.loads(grpcurl("grpc.health.v1.Health/Check", data={"service": service})) == {"status": "SERVING"}


@pytest.mark.sdk
def test_a_refusal_can_be_read_in_grpcurl(grpcurl):
    printed = grpcurl(ALLOCATE, data={"job": {"id": "big", "gpus": 8, "models": ["H100"]}})
    assert "Code: ResourceExhausted" in printed
    message = re.search(r"Message: (.*)", printed)[1]
    assert all(part in message for part in ("rack:fra/a/1/r01", "18 kW", "20 kW cap")), message
    # Once the free cards' idle readings have arrived, their 880 W count as in use, and not again as needed.
    assert re.search(r"has (\S+) kW.*needs (\S+) kW", message).groups() in {("14.2", "5.6"), ("15.08", "4.72")}
    assert '"reason": "POWER_LIMIT"' in printed
    assert "rackwise.v1.Explanation" in printed
    assert "@error" not in printed


@pytest.mark.sdk
def test_the_errors_of_a_batch_can_be_read_in_grpcurl(grpcurl):
    requests = [{"job": {"id": "huge", "gpus": 64}}, {"job": {"gpus": 1}}]
    printed = grpcurl("rackwise.v1.SchedulerService/BatchAllocate", data={"requests": requests})
    assert [result["error"]["code"] for result in json.loads(printed)["results"]] == [8, 3]
    assert "@error" not in printed


def test_watts_move_from_the_job_that_rests_to_those_that_compute(demo):
    def busiest_and_idlest(client):
        nodes = client.call(ListNodePowerRequest(domain="rack:fra/a/1/r03")).nodes
        draws = [card.draw_watts for node in nodes for card in node.cards]
        assert sum(card.limit_watts for node in nodes for card in node.cards) <= 10_000
        return max(draws) > 10_000 / 24 and min(draws) == 110

    with Client(demo.address, insecure=True) as client:
        eventually(lambda: busiest_and_idlest(client), 120, 0.5)
