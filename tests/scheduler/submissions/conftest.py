import pytest

from tests.scheduler.submissions.fleet import Fleet, host


@pytest.fixture
async def fleet(rig):
    """Node n, which runs nothing submitted, and a and b, which do. Each has two GPUs."""
    rig.publish(host("a"), host("b"))
    return Fleet(rig)
