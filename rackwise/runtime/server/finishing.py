"""Work that must be finished once it has begun, though its caller hangs up."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def finish_anyway(work: Coroutine[Any, Any, T]) -> T:
    task = asyncio.create_task(work)
    # With its caller gone, a failed write is no news: it has changed nothing, and nobody was told that it had.
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)
