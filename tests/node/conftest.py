import pytest

from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import GpuHost
from tests.node.shared_cards import SharedCards
from tests.node.workloads import Workloads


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
