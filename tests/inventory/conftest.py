import pytest

from tests.inventory.inventory_double import InventoryDouble


@pytest.fixture
async def inventory(tmp_path):
    double = InventoryDouble(tmp_path)
    yield double
    await double.stop()
