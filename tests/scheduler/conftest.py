import pytest

from tests.engines import SLOW_ON_POSTGRES, database_for
from tests.scheduler.rig import Rig, node

# The others decide from memory alone, so a second engine would tell them nothing.
_USE_THE_STORE = ("test_allocating", "test_life", "test_metering", "test_shards", "test_batch", "test_access")
_USE_THE_STORE += ("test_spending", "test_search")


def pytest_generate_tests(metafunc):
    if "database" in metafunc.fixturenames and metafunc.module.__name__.endswith(_USE_THE_STORE):
        metafunc.parametrize("database", SLOW_ON_POSTGRES, indirect=True)


@pytest.fixture
def database(request):
    return database_for(request) if hasattr(request, "param") else None


@pytest.fixture
async def rig(tmp_path, database):
    """A scheduler that knows one node, n, with two GPUs."""
    rig = Rig(tmp_path, database)
    rig.publish(node("n"))
    yield rig
    await rig.close()
