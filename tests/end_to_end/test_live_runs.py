"""A local `rackwise run` whose launcher cannot renew its lease."""

import signal
import subprocess
from contextlib import ExitStack

import psutil
import pytest

from rackwise import job
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_RELEASED
from tests.end_to_end.test_restoring_under_jobs import Fleet
from tests.processes import RACKWISE, clean_environment, eventually

pytestmark = pytest.mark.slow

_SAVES_WHEN_TOLD = "trap 'echo saved; exit 0' TERM; echo ready; for _ in $(seq 1200); do sleep 0.05; done"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with ExitStack() as stack:
        yield Fleet(tmp_path_factory.mktemp("runs"), stack)


@pytest.mark.parametrize("trouble", ["revoked", "expired", "suspended"])
def test_it_goes_on_while_the_node_sees_it_and_still_gets_its_grace(fleet, trouble):
    client = fleet.client
    made = client.create_token(trouble, "operator", lifetime=8 if trouble == "expired" else 3600)
    variables = fleet.variables | {"RACKWISE_TOKEN": made.token, "RACKWISE_CA_FILE": fleet.state / "ca.pem"}
    command = [*RACKWISE, "run", "--name", trouble, "--lease", "2s", "--", "sh", "-c", _SAVES_WHEN_TOLD]
    with subprocess.Popen(command, text=True, env=clean_environment(variables), stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            if trouble == "revoked":
                client.revoke_credentials(made.credential.id)
            elif trouble == "suspended":
                for each in (launcher := psutil.Process(process.pid), *launcher.children()):
                    each.send_signal(signal.SIGSTOP)
            clock = job("clock", gpus=0, cpu_milli=1, lease=11 if trouble == "expired" else 4)
            clock = client.allocate(clock).allocation
            eventually(lambda: client.get_allocation(clock).state == ALLOCATION_STATE_RELEASED)
            running = client.find_allocation(trouble)
            assert running.state == ALLOCATION_STATE_ACTIVE

            client.evict(running, grace=60)
            assert (process.communicate(timeout=30)[0], process.returncode) == ("saved\n", 0)
            eventually(lambda: client.get_allocation(running).state == ALLOCATION_STATE_RELEASED)
        finally:
            process.kill()
