import secrets
import tempfile
from pathlib import Path

import pytest

from tests.cli.conftest import cli  # noqa: F401 - a fixture
from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import GpuHost
from tests.node.shared_cards import SharedCards
from tests.node.turn_tasks import Turns
from tests.node.workloads import Workloads
from tests.node.workshop import Workshop


@pytest.fixture
def workloads():
    started = Workloads()
    yield started
    started.close()


@pytest.fixture
def shared_cards(tmp_path):
    started = []

    async def start(*gpus, **options):
        started.append(SharedCards(tmp_path, gpus or [Gpu()], **options))
        return await started[-1].start()

    yield start
    for cards in started:
        cards.backend.stop()
    for control in tmp_path.glob("mps/*/pipe/control"):  # Which ends its daemon.
        control.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def gpus():
    """The cards of `host`. A module can have its own, and its own `flags`."""
    return [Gpu(), Gpu()]


@pytest.fixture(scope="module")
def flags():
    return []


@pytest.fixture(scope="module")
def shared_host(tmp_path_factory, gpus, flags):
    with GpuHost(tmp_path_factory.mktemp("host"), gpus) as started:
        yield started.start(*flags)


@pytest.fixture
def host(shared_host):
    """`rackwise up` on healthy, idle cards. A module's tests share its process."""
    shared_host.restore()
    return shared_host


@pytest.fixture(scope="session")
def shared_workshop(tmp_path_factory):
    with Workshop(tmp_path_factory.mktemp("shop")) as started:
        yield started.start()


@pytest.fixture
def shop(shared_workshop, monkeypatch):
    """The tests share its processes, and each finds it idle."""
    for name, value in shared_workshop.addresses().items():
        monkeypatch.setenv(name, str(value))
    yield shared_workshop
    shared_workshop.tidy()


@pytest.fixture
def turns(shop):
    yield (started := Turns(shop))
    shop.double.update(0, holds_restore=False, utilization_window_ms=0)
    for process in started.started:
        with process:
            process.kill()
    shop.double.forget_tasks()
    shop.release_all()
    shop.client.apply_pools([], prune=True)


@pytest.fixture
def podman(shop):
    yield shop.podman.require()
    shop.podman.remove_containers()


@pytest.fixture
def open_folder():
    """One that a job's user can reach and write to, as pytest's own are not."""
    with tempfile.TemporaryDirectory(prefix="job-") as folder:
        Path(folder).chmod(0o777)
        (Path(folder) / "lock").touch()
        (Path(folder) / "lock").chmod(0o666)
        yield Path(folder)


@pytest.fixture
def name():
    """Every podman of the host reads the same folder of specs."""
    return f"test-{secrets.token_hex(4)}"
