"""Drives the asyncio client from ordinary code, so that one test can serve both clients."""

import asyncio
import inspect
import threading
from functools import cache

from rackwise import AsyncGrant


@cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _wait_for(awaitable):
    async def result():
        return await awaitable

    return asyncio.run_coroutine_threadsafe(result(), _loop()).result()


def _items(generator):
    try:
        while (item := _wait_for(anext(generator, None))) is not None:
            yield item
    finally:
        _wait_for(generator.aclose())


def _settled(value):
    if inspect.isasyncgen(value):
        return _items(value)
    value = _wait_for(value) if inspect.isawaitable(value) else value
    return Blocking(value) if isinstance(value, AsyncGrant) else value


class Blocking:
    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        member = getattr(self._target, name)
        return (lambda *args, **kwargs: _settled(member(*args, **kwargs))) if callable(member) else member

    def __enter__(self):
        return _settled(self._target.__aenter__())

    def __exit__(self, *exception):
        _wait_for(self._target.__aexit__(*exception))
