"""Work that the released node started, under a node service that is then upgraded."""

import subprocess
import sys
from pathlib import Path

import pytest

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED
from rackwise.v1.job_pb2 import LIFETIME_CONTAINER_RUN, LIFETIME_EXECUTION
from tests.node.confined import HOLD_LOCK, all_have_gone
from tests.node.workshop import COMPRESS, Workshop
from tests.processes import RACKWISE, eventually
from tests.programs import require_program

pytestmark = [pytest.mark.slow, pytest.mark.container]

RELEASE = "db82b15"


@pytest.fixture
def released(tmp_path):
    """The command of that commit, with today's libraries."""
    checkout, folder = Path(__file__).parents[3], tmp_path / "release"
    archive = subprocess.run(
        [require_program("git"), "-C", checkout, "archive", RELEASE, "rackwise", "services", "apps"],
        capture_output=True,
    )
    if archive.returncode:
        pytest.skip(f"needs the history of the repository, back to the release: {archive.stderr.decode().strip()}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    roots = [str(each) for each in (folder, *folder.glob("services/*"), *folder.glob("apps/*"))]
    return (sys.executable, "-c", f"import sys; sys.path[:0] = {roots!r}; from rackwise_cli.main import main; main()")


def test_the_released_nodes_work_survives_its_upgrade_and_ends_cleanly(tmp_path_factory, released, open_folder):
    def ended(job):
        return shop.allocation_once(
            shop.client.find_allocation(job), lambda now: now.state == ALLOCATION_STATE_RELEASED
        )

    def container_job():
        return shop.client.find_allocation("container-shop-upgraded-running")

    small = ("--gpus", 0, "--cpu", "1m")
    script = (
        f"{HOLD_LOCK}; (setsid sleep 90 >/dev/null 2>&1 &); trap 'echo told; exit 3' TERM; echo ready; sleep 90 & wait"
    )
    with Workshop(tmp_path_factory.mktemp("old")) as shop:
        podman, shop.program = shop.podman.require(), released
        shop.start()
        local = shop.spawn("run", "--name", "local", "--uuid", shop.uuids[0], "sh", "-c", script, cwd=open_folder)
        orphaned = shop.spawn("run", "--name", "orphaned", *small, "sh", "-c", script, cwd=open_folder)
        away = ("--detach", "--workdir", open_folder, "sh", "-c", script)
        shop.spawn("run", "--name", "away", "--uuid", shop.uuids[1], *away).wait()
        shop.spawn("run", "--name", "evicted", *small, "--grace", "1s", *away).wait()
        image = podman.image(f"zip={COMPRESS}")
        assert shop.spawn("create", "upgraded", "--image", image, "--", "/bin/sleep", 90).wait() == 0
        podman.run("start", "upgraded")
        assert local.stdout.readline() == orphaned.stdout.readline() == "ready\n"
        assert (shop.state / "supervised.json").exists()
        before = [each.id for each in shop.client.list_allocations()]

        shop.program = RACKWISE
        shop.restart()
        shop.two_more_samples(0)
        assert [each.id for each in shop.client.list_allocations()] == before
        assert (local.poll(), orphaned.poll(), (shop.state / "supervised.json").exists()) == (None, None, False)
        assert shop.client.find_allocation("away").job.lifetime == LIFETIME_EXECUTION
        assert container_job().job.lifetime == LIFETIME_CONTAINER_RUN

        zeroed_mib = [shop.double.zeroed_mib(slot) for slot in (0, 1)]
        for job in ("local", "evicted"):
            shop.client.evict(shop.client.find_allocation(job))
        orphaned.kill()
        shop.run("stop", "away").check_returncode()
        assert (local.communicate()[0], local.returncode) == ("told\n", 3)
        assert "has gone" in ended("orphaned").end_message
        for job in ("away", "evicted"):
            ended(job)
            assert shop.run("logs", job).stdout == "ready\ntold\n"
        ended("local")
        assert all_have_gone(open_folder)
        assert all(shop.double.zeroed_mib(slot) > zeroed_mib[slot] for slot in (0, 1))

        podman.run("stop", "--time=0", "upgraded")
        shop.released(container_job())
        podman.run("start", "upgraded")
        shop.client.release(held := container_job())
        shop.released(held)
        eventually(lambda: not podman.run("ps", "--quiet").stdout)
        podman.remove_containers()
        eventually(lambda: not list(shop.client.list_accelerators()))
