import asyncio
import threading
from itertools import count
from types import SimpleNamespace

import pytest

from rackwise.runtime.telemetry.metrics import gauges
from rackwise.runtime.telemetry.metrics.gauges import Gauge, in_turns, read_gauges, reporting

GAUGE = Gauge("things", "")


@pytest.fixture(autouse=True)
def _no_other_servers(monkeypatch):
    monkeypatch.setattr(gauges, "_reporters", [])


@pytest.fixture
def _a_turn_for_each_item(monkeypatch):
    monkeypatch.setattr(gauges, "time", SimpleNamespace(monotonic=count().__next__))


async def read(timeout_seconds=60):
    return (await asyncio.to_thread(read_gauges, timeout_seconds)).get(GAUGE)


async def test_a_source_is_read_on_its_loop_and_only_while_it_reports():
    async def source():
        yield GAUGE, 1, {"thread": threading.current_thread().name}

    with reporting([source]):
        assert await read() == [(1, {"thread": threading.current_thread().name})]
    assert await read() is None


async def test_a_leader_that_is_deposed_during_a_scrape_reports_nothing():
    async def source():
        yield GAUGE, 1, {}
        leading.clear()

    leading = [True]
    with reporting([source], lambda: bool(leading)):
        assert await read() is None


async def test_a_source_that_does_not_finish_is_given_up():
    async def source():
        yield GAUGE, 1, {}
        await asyncio.Future()

    with reporting([source]):
        assert await read(0.01) is None


@pytest.mark.usefixtures("_a_turn_for_each_item")
async def test_calls_run_between_turns_and_may_change_what_is_being_read():
    state, seen = {"a": 1, "b": 2, "c": 3}, []
    asyncio.get_running_loop().call_soon(state.clear)
    async for key in in_turns(state):
        seen.append((key, len(state)))
    assert seen == [("a", 3), ("b", 0), ("c", 0)]
