"""The command line against servers that answer as version 0.1.0 does, as during an upgrade."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rackwise.addresses import LIVENESS_HEALTH
from tests.sdk.relay import Relay

CHANGES = {"ApplyTenants", "SetTenantUser", "ApplyPools", "ApplyBudgets"}


@pytest.mark.parametrize(
    "command",
    [
        "tenants set acme --weight 3",
        "tenants set acme --user ana --weight 3 --dry-run",
        "pools set notebooks --sharing-ratio 2",
        "facility set rack:r01 --margin 5",
    ],
)
def test_part_of_a_change_is_not_sent_to_a_server_that_would_reset_the_rest(cli, suite, command):
    with Relay(suite.address) as older:
        older.unknown = {"ListJobs", "ListCurtailments"}
        done = cli(*command.split(), "--server", older.address)
    assert (done.status, "Version 0.1.0 would reset" in done.err) == (1, True)
    assert not CHANGES & set(older.requests)


class OlderStandby(health_pb2_grpc.HealthServicer):
    def Check(self, request, context):
        return health_pb2.HealthCheckResponse(status="SERVING" if request.service == LIVENESS_HEALTH else "NOT_SERVING")


def test_an_older_standby_is_not_said_to_have_a_full_disk(cli):
    server = grpc.server(ThreadPoolExecutor(1))
    health_pb2_grpc.add_HealthServicer_to_server(OlderStandby(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        (found,) = cli("health", "--live", "--server", address, "-o", "json").json()["processes"]
    finally:
        server.stop(None).wait()
    assert (found["state"], found["cause"]) == ("standby", "")
