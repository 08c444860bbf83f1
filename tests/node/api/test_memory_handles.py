import pytest

from rackwise import FailedPreconditionError, NotFoundError
from rackwise_node.api.device_operations import HANDLE_SECONDS, MAX_HANDLES, DeviceOperations
from tests.node.fake_node import FakeNode


@pytest.fixture
async def node(tmp_path):
    return await FakeNode(tmp_path).start()


@pytest.fixture
def operations(node):
    node.assign()
    return DeviceOperations({"n1": node.agent}, node.clock, node.changes.append)


async def test_no_card_is_touched_before_the_scheduler_has_said_who_holds_it(node):
    operations = DeviceOperations({"n1": node.agent}, node.clock, node.changes.append)
    with pytest.raises(FailedPreconditionError, match="has not yet said"):
        await operations.allocate_memory("GPU-a", 1)
    assert not node.backend.handles


async def test_forgotten_memory_is_freed_after_a_minute(node, operations):
    old = await operations.allocate_memory("GPU-a", 1)
    node.clock.advance(HANDLE_SECONDS - 1)
    new = await operations.allocate_memory("GPU-a", 1)
    node.clock.advance(1)
    await operations.free_forgotten()
    assert node.backend.handles == {new}
    with pytest.raises(NotFoundError):
        await operations.free_memory(old)


async def test_handles_are_limited(node, operations):
    for _ in range(MAX_HANDLES):
        await operations.allocate_memory("GPU-a", 1)
    with pytest.raises(FailedPreconditionError, match="the limit"):
        await operations.allocate_memory("GPU-b", 1)
    assert len(node.backend.handles) == MAX_HANDLES


async def test_memory_is_freed_even_when_its_calls_time_out(node, operations):
    earlier = await operations.allocate_memory("GPU-a", 1)
    async with node.backend.hanging():
        with pytest.raises(FailedPreconditionError, match="no answer"):
            await operations.allocate_memory("GPU-a", 1)
        with pytest.raises(FailedPreconditionError, match="no answer"):
            await operations.free_memory(earlier)
    assert len(node.backend.handles) == 2
    node.clock.advance(HANDLE_SECONDS)
    await operations.free_forgotten()
    assert not node.backend.handles
