"""The demo, and the real grpcurl against it."""

import json
import re
import shlex
import signal
import subprocess

import pytest

from tests.checker import check, fetch_history
from tests.processes import Server
from tests.programs import require_program

SERVICES = [f"rackwise.v1.{name}Service" for name in ("Scheduler", "Inventory", "Facility", "Attestation")]
ALLOCATE = "rackwise.v1.SchedulerService/Allocate"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("demo") / "demo.log", "demo", "--listen", "127.0.0.1:0") as server:
        yield server.wait_ready()


@pytest.fixture
def grpcurl(demo):
    program = require_program("grpcurl")

    def run(*arguments, data=None):
        request = () if data is None else ("-d", json.dumps(data))
        command = [program, "-plaintext", *request, demo.address, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return done.stdout + done.stderr

    return run


def test_the_demo_shows_where_jobs_went_and_why_others_were_refused(demo):
    assert "simulated" in demo.output
    assert re.search(r"research +pretrain-1 +active +r01-n\d +8 x H100-80GB", demo.output)
    assert re.search(r"Refused \(POWER_LIMIT\).*rack:fra/a/1/r01", demo.output)
    assert re.search(r"outside +render +active", demo.output)
    assert check(fetch_history(demo.address)) == []


def test_ctrl_c_stops_the_demo_quietly_and_leaves_nothing(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with Server(tmp_path / "demo.log", "demo", "--listen", "127.0.0.1:0", environment={"TMPDIR": scratch}) as server:
        before = server.wait_ready().output
        assert server.stop(signal.SIGINT) == 0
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
