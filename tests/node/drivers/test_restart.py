"""A node service that is killed under every kind of workload at once."""

import pytest

from rackwise.v1.job_pb2 import OPTIMIZATION_SECURITY
from tests.node.turn_tasks import answers
from tests.node.workshop import COMPRESS, is_gone
from tests.processes import eventually

pytestmark = pytest.mark.slow


@pytest.mark.container
def test_agent_restart_disturbs_no_workload_resumes_turns_and_catches_up(shop, podman, turns, cli, name):
    def is_parked():
        return (task := turns.of("serving")).swapped_out and task.idle

    def containers_jobs():
        jobs = (each.job.id for each in shop.client.list_allocations())
        return [each.removeprefix(f"container-shop-{name}-") for each in jobs if name in each]

    for each, flags in (("stays", ()), ("goes", ("--uuid", shop.uuids[1]))):
        image = podman.image(f"zip={COMPRESS}")
        assert cli("create", f"{name}-{each}", "--image", image, *flags, "--", "/bin/sleep", 120).status == 0
        podman.run("start", f"{name}-{each}")
    detached = cli("run", "--detach", "--gpus", 0, "--cpu", "1m", "--", "sh", "-c", "echo before; sleep 120").rows()[0]
    turns.pool(OPTIMIZATION_SECURITY)
    tasks = [turns.start("a"), turns.start("b"), turns.start("serving", "serving")]
    eventually(is_parked)
    assert len(containers_jobs()) == 3

    shop.restart(meanwhile=lambda: podman.run("rm", "--force", "--time=0", f"{name}-goes"))

    eventually(lambda: containers_jobs() == ["stays-running"])
    assert podman.run("ps", "--format={{.Names}}").stdout == f"{name}-stays\n"
    assert cli("stop", detached).status == 0
    logs = cli("logs", detached)
    assert (logs.out, "stopped, with status 143" in logs.err) == ("before\n", True)
    # A request that comes while its task is being swapped out waits for idle_retry_seconds, which is long here.
    eventually(is_parked)
    turns.wait_turns("a", 2)
    assert all(map(answers, tasks))
    eventually(is_parked)
    shop.client.release(shop.client.find_allocation("serving"))
    eventually(lambda: is_gone(tasks[-1].pid))
    assert turns.double.overlaps_and_overcommits() == (0, 0)
