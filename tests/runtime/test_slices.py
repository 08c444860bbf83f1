import asyncio
from contextvars import ContextVar

import pytest

from rackwise.runtime.timing.slices import MOST_AT_ONCE, SLICE_SECONDS, Slices, advance, finish, with_pauses
from tests.clock import ManualClock

caller = ContextVar("caller", default="nobody")


def test_a_function_pauses_deep_in_its_calls_and_keeps_its_callers_context():
    def descend(pause, depth):
        pause()
        return [caller.get(), *descend(pause, depth - 1)] if depth else []

    token = caller.set("ada")
    steps = with_pauses(lambda pause: descend(pause, 2))
    assert advance(steps, 1) is None
    caller.reset(token)
    assert finish(steps) == ["ada", "ada"]


def test_its_error_reaches_whoever_runs_it():
    with pytest.raises(ZeroDivisionError):
        finish(with_pauses(lambda pause: pause() or 1 / 0))


def test_one_that_is_abandoned_does_no_more_work_even_to_tidy_up():
    def work(pause):
        try:
            pause()
        finally:
            done.append("began to tidy")
            pause()
            done.append("went on")

    done = []
    advance(steps := with_pauses(work), 1)
    steps.close()
    assert done == ["began to tidy"]


async def test_accounts_take_turns_at_long_work_and_only_a_few_are_under_way():
    def work(name):
        yield
        began.append(name)
        for _ in range(3):
            clock.advance(1.5 * SLICE_SECONDS)
            most.append(len(began) - len(ended))
            yield
        ended.append(name)

    clock, began, ended, most = ManualClock(), [], [], []
    slices = Slices(clock)
    await asyncio.gather(*(slices.run(name, work(name)) for name in "aaaabbbbc"))
    assert began[:3] == ["a", "b", "c"]
    assert max(most) == MOST_AT_ONCE


async def test_long_work_rests_only_while_another_account_calls(monkeypatch):
    def work():
        while True:
            clock.advance(1.5 * SLICE_SECONDS)
            yield

    async def note(seconds):
        rests.append(seconds)

    clock, rests = ManualClock(), []
    slices = Slices(clock)
    monkeypatch.setattr(asyncio, "sleep", note)
    for account in ("own", "other"):
        slices.note_call(account)
        slices.slice(work(), "own")
        await slices.rest()
    assert rests == [0, pytest.approx(3 * 1.5 * SLICE_SECONDS)]


@pytest.mark.parametrize(("caller_of_late", "rest_seconds"), [("other", 0.015), ("own", 0)])
async def test_long_work_that_a_call_did_itself_puts_off_the_next_slice(monkeypatch, caller_of_late, rest_seconds):
    async def sleep(seconds):
        slept.append(seconds)

    clock, slept = ManualClock(), []
    slices, began = Slices(clock), clock.monotonic()
    slices.note_call(caller_of_late)
    clock.advance(0.005)
    slices.count(began, "own")
    with monkeypatch.context() as patched:
        patched.setattr(asyncio, "sleep", sleep)
        await slices.rest()
    assert slept == [pytest.approx(rest_seconds, abs=1e-6)]
