"""Calls take turns by the time that they take, which here is what each adds to a manual clock."""

import asyncio
from collections import Counter

import pytest

from rackwise.runtime.server.turns import COMPANY_SECONDS, Turns
from tests.clock import ManualClock


class Loop:
    def __init__(self):
        self.clock, self.served = ManualClock(), []
        self.turns = Turns(self.clock)

    def call(self, tenant, seconds=0.01, slices=1):
        async def work():
            for _ in range(slices):
                self.served.append(tenant)
                self.clock.advance(seconds)
                await asyncio.sleep(0) if slices > 1 else None
            return tenant

        return asyncio.create_task(self.turns.run(f"tenant {tenant}", work()))


@pytest.fixture
async def loop():
    loop = Loop()
    await loop.call("earlier", 0)
    loop.served.clear()
    return loop


async def test_a_light_caller_passes_a_flood_that_came_first(loop):
    flood = [loop.call("flooder") for _ in range(30)]
    assert await loop.call("light") == "light"
    assert loop.served.count("flooder") <= 2
    assert loop.turns.waiting >= 28
    await asyncio.gather(*flood)
    assert loop.turns.waiting == 0


async def test_two_floods_get_equal_time_however_long_their_calls_are(loop):
    await asyncio.gather(*(loop.call("slow", 0.04) for _ in range(20)), *(loop.call("quick") for _ in range(80)))
    counts = Counter(loop.served[:50])
    assert counts["slow"] in (9, 10, 11)


async def test_a_long_call_takes_a_turn_for_each_of_its_slices(loop):
    await asyncio.gather(loop.call("long", slices=20), *(loop.call("other") for _ in range(20)))
    assert loop.served[:20].count("long") in (9, 10, 11)


async def test_nothing_waits_while_no_other_tenant_calls(loop):
    loop.clock.advance(COMPANY_SECONDS + 1)
    flood = [loop.call("flooder") for _ in range(30)]
    await asyncio.sleep(0)
    assert all(each.done() for each in flood)


async def test_a_call_that_is_cancelled_while_it_waits_never_runs_and_holds_up_nobody(loop):
    flood = [loop.call("flooder") for _ in range(10)]
    await asyncio.sleep(0)
    for each in flood[3:8]:
        each.cancel()
    await asyncio.wait(flood)
    assert (len(loop.served), loop.turns.waiting) == (5, 0)


async def test_an_error_and_a_cancellation_reach_the_call_itself(loop):
    async def work(awaited):
        try:
            await awaited
        except (ValueError, asyncio.CancelledError) as error:
            return type(error)

    failing, never = asyncio.Future(), asyncio.Future()
    calls = [asyncio.create_task(loop.turns.run("tenant a", work(each))) for each in (failing, never)]
    await asyncio.sleep(0)
    failing.set_exception(ValueError())
    calls[1].cancel()
    assert await asyncio.gather(*calls) == [ValueError, asyncio.CancelledError]
