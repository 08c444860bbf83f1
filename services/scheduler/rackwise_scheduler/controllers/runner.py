"""Gives every controller its turn, and runs the long ones in slices beside each other."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NoReturn

from rackwise.runtime.timing.slices import SLICE_SECONDS, Steps, finish
from rackwise_scheduler.state.state import State

Controller = Callable[[], Steps[None] | None]
"""Does all that is due. One whose work can grow with the fleet gives it as steps."""

_TICK_SECONDS = 0.1


class Controllers:
    """Starts each controller ten times a second, in order, unless it is still at work."""

    def __init__(self, state: State, controllers: Sequence[Controller]) -> None:
        self._state, self._controllers = state, controllers
        self._under_way: dict[Controller, Steps[None]] = {}

    def tick(self) -> None:
        """Runs each to its end, without a pause."""
        for controller in self._controllers:
            if steps := controller():
                finish(steps)

    async def run(self) -> NoReturn:
        with ExitStack() as last:
            last.callback(self._stop)
            while True:
                await self._go_on_for(_TICK_SECONDS)
                await self._start_each()

    async def _start_each(self) -> None:
        clock = self._state.clock
        began = clock.monotonic()
        for controller in self._controllers:
            if controller not in self._under_way and (steps := controller()):
                self._slice(controller, steps)
            if clock.monotonic() - began >= SLICE_SECONDS:
                await self._state.slices.rest()
                began = clock.monotonic()

    async def _go_on_for(self, seconds: float) -> None:
        loop, commits = asyncio.get_running_loop(), self._state.commits
        until = loop.time() + seconds
        while self._under_way and commits.can_commit() and loop.time() < until:
            await self._state.slices.rest()
            if commits.can_commit():
                controller = next(iter(self._under_way))
                self._slice(controller, self._under_way.pop(controller))
        await asyncio.sleep(max(until - loop.time(), 0))

    def _slice(self, controller: Controller, steps: Steps[None]) -> None:
        if not self._state.slices.slice(steps):
            self._under_way[controller] = steps

    def _stop(self) -> None:
        while self._under_way:
            self._under_way.popitem()[1].close()
