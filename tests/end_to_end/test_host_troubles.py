"""`rackwise up` on a host whose clock jumps, whose disk fills, or which goes away for a while."""

import json
import resource
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from rackwise import Client, RefusedError, UnavailableError, job
from rackwise.addresses import STORE_HEALTH
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_RELEASED
from rackwise.v1.power_pb2 import Meter
from tests.deployments import SMALL_FLEET, Embedded, write_fleet
from tests.processes import RACKWISE, Server, clean_environment, eventually, free_pair, run_rackwise

pytestmark = pytest.mark.slow

# The wall clock is 20 days ahead for as long as the file exists.
_WITH_JUMPS = """
import os, runpy, time
true_ns = time.time_ns
time.time_ns = lambda: true_ns() + 20 * 86400 * 10**9 * os.path.exists("ahead")
runpy.run_module("rackwise_cli", run_name="__main__")
"""


def usage(client):
    return list(client.list_usage(datetime.now(UTC) - timedelta(hours=1)))


def test_a_clock_that_is_20_days_ahead_for_a_moment_ends_nothing_and_bills_nothing(tmp_path):
    listen, state = free_pair(), tmp_path / "state"
    arguments = ("up", "--listen", listen, "--state", state, "--simulate", write_fleet(tmp_path, SMALL_FLEET))
    server = Server(tmp_path / "up.log", *arguments, program=(sys.executable, "-c", _WITH_JUMPS))
    with server, Client(server.wait_ready().address, state=state) as client:
        token = client.create_token("ada", "viewer", lifetime=3600).token
        client.hold_domain("rack:r2", reason="repairs", end=datetime.now(UTC) + timedelta(days=1))
        limited, evicted, ended = (client.allocate(job(name, max_duration=3600)).allocation for name in "abc")

        (tmp_path / "ahead").touch()
        client.evict(evicted, grace=1)
        client.release(ended)
        begun = client.allocate(job("begun")).allocation
        eventually(lambda: client.get_allocation(evicted).state == ALLOCATION_STATE_RELEASED)
        (tmp_path / "ahead").unlink()

        assert client.get_allocation(limited).state == ALLOCATION_STATE_ACTIVE
        with pytest.raises(RefusedError, match="repairs"):
            client.allocate(job("held", models="A100"))
        with Client(listen, token=token, ca_file=state / "ca.pem") as ada:
            lines = usage(ada)
        assert {line.id for line in lines} == {limited.id, evicted.id, ended.id, begun.id}
        assert sum(line.amount.gpu_hours for line in lines) < 1
        assert "clock has jumped" in server.output


def test_on_a_full_disk_reads_work_and_health_says_so(tmp_path):
    def health():
        done = run_rackwise("health", "--server", up.address, "-o", "json")
        [process] = json.loads(done.stdout)["processes"]
        return done.returncode, process["state"], "disk" in process["cause"]

    fleet = {"nodes": [{"name": "n", "gpus": 2, "model": "H100-80GB"}]}
    with Embedded(tmp_path, fleet) as up, up.client(retry_seconds=0) as client:
        held = client.allocate(job("held", lease=60))
        client.push_readings([Meter(kind="METER_KIND_GPU", subject=held.uuids[0], watts=300)])
        eventually(lambda: usage(client)[0].amount.measured_millijoules)
        eventually(lambda: list(client.list_ledger_entries()))
        limits = resource.prlimit(up.server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(up.server.process.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
        with pytest.raises(UnavailableError, match="could not be stored"):
            client.allocate(job("refused"))
        with grpc.insecure_channel(up.address) as channel:
            checked = HealthStub(channel).Check(HealthCheckRequest(service=STORE_HEALTH))
        assert checked.status == checked.NOT_SERVING

        assert [line.id for line in usage(client)] == [held.id]
        assert client.get_usage_totals(datetime.now(UTC) - timedelta(hours=1)).totals
        assert [each.id for each in client.list_allocations()] == [client.renew(held.allocation).id]
        assert list(client.list_ledger_entries())
        assert all(list(listing()) for listing in (client.list_nodes, client.list_devices, client.list_pools))
        assert health() == (1, "degraded", True)

        resource.prlimit(up.server.process.pid, resource.RLIMIT_FSIZE, limits)
        eventually(lambda: health() == (0, "ready", False))
        client.allocate(job("granted"))


def test_watch_resumes_after_the_server_has_been_away_for_longer_than_a_call_would_wait(tmp_path):
    with Embedded(tmp_path) as up:
        with up.client() as client:
            client.allocate(job("before"))
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        command = [*RACKWISE, "watch", "--server", up.address]
        with subprocess.Popen(command, text=True, env=clean_environment(), **pipes) as watch:
            try:
                assert "before" in watch.stdout.readline()
                up.kill()
                assert "resumes when its server is back" in watch.stderr.readline()
                with up.start().client() as client:
                    client.allocate(job("after"))
                assert "after" in watch.stdout.readline()
            finally:
                watch.kill()
