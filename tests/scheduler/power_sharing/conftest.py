import pytest

from tests.scheduler.power_sharing.site import Site


@pytest.fixture
async def site(tmp_path):
    """Three nodes, a, b and c, of two 700 W cards each, in one rack that has no budget yet."""
    site = Site(tmp_path)
    for name in "abc":
        site.add(name)
    yield site
    await site.close()
