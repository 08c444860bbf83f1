import pytest

from tests.scheduler.billing.calls import FEBRUARY, go_to
from tests.scheduler.rig import Rig, node


@pytest.fixture
async def rig(tmp_path, database):
    """A scheduler at the start of February, which knows one node, n, with eight GPUs, at the site fra."""
    rig = Rig(tmp_path, database)
    rig.publish(node("n", 8, labels={"site": "fra"}))
    await go_to(rig, FEBRUARY)
    yield rig
    await rig.close()
