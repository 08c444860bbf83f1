"""Input, terminals and ports of a job on two nodes, one of which has a service apart from the scheduler."""

from contextlib import closing

import pytest

from rackwise import FailedPreconditionError, job
from rackwise.v1.node_pb2 import GetHostRequest
from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import GpuHost
from tests.node.pseudo_terminal import PseudoTerminal
from tests.node.uplink.test_forward import SERVER
from tests.node.workshop import USER
from tests.processes import RACKWISE

pytestmark = pytest.mark.slow

SETTINGS = ("execute=commands", f"execute_user={USER}", "allow_gpu_proof=false", "monitor_seconds=5")
FLAGS = [f"--set={each}" for each in (*SETTINGS, "advertise_address=localhost", "scrub_memory=false")]


@pytest.fixture(scope="module")
def wing(shared_workshop, tmp_path_factory):
    gpus = [Gpu(uuid="GPU-b0000000-0000-4000-8000-000000000000", memory_mib=2600)]
    with GpuHost(tmp_path_factory.mktemp("wing"), gpus, name="wing", server=shared_workshop.address) as host:
        yield host.start(*FLAGS)
        host.client.retire_node("wing")


@pytest.fixture
def both(shop, wing):
    return shop.client.allocate(job("both", nodes=2), wait=True).allocation


def test_input_and_the_terminal_go_to_rank_0_alone(shop, both):
    out, _ = shop.spawn("exec", "both", "--", "wc", "-c").communicate("hello")
    assert sorted(out.splitlines()) == ["[0] 5", "[1] 0"]
    script = 'if [ -t 0 ]; then read word; echo "got $word"; else echo no terminal; fi'
    with closing(PseudoTerminal([*RACKWISE, "exec", "both", "-it", "--", "sh", "-c", script], shop.addresses())) as tty:
        tty.expect(r"\[1\] no terminal\r\n")
        tty.type("word\r")
        tty.expect(r"word\r\ngot word\r\n")
        assert tty.process.wait(30) == 0


@pytest.mark.cgroup
def test_forward_reaches_the_rank_that_it_names_and_no_other(shop, both):
    if any("no control groups" in gap for gap in shop.client.call(GetHostRequest()).confinement_gaps):
        pytest.skip("needs control groups, to tell apart the processes of two nodes on one host")
    script = '[ "$NODE_RANK" = 0 ] && exec sleep 60; exec python3 -c "$0"'
    port = int(shop.spawn("exec", "both", "--", "sh", "-c", script, SERVER).stdout.readline().removeprefix("[1] "))
    assert b"".join(shop.client.forward(both, port, [b"c12"], rank=1)) == b"2"
    with pytest.raises(FailedPreconditionError, match=f"node {both.shards[0].node}: no process of the job listens"):
        list(shop.client.forward(both, port))


def test_input_outlasts_a_crash_of_the_node_service_alone_and_of_the_scheduler_alone(shop, wing):
    def restart_wing(meanwhile):
        wing.kill()
        meanwhile()
        wing.start(*FLAGS)

    wing.hold("far")
    process = shop.spawn("exec", "far", "--", "cat")
    for line, restart in (("a", lambda write: write()), ("b", restart_wing), ("c", shop.restart)):
        restart(lambda line=line: print(line, file=process.stdin, flush=True))
        assert process.stdout.readline() == f"{line}\n"
    assert (process.communicate()[0], process.returncode) == ("", 0)
