"""The idle cards that a check, a trial or a proof of GPU is using. A job that wants one takes it back at once."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

RECALL_SECONDS = 10.0


class CardLoans:
    """The idle cards that are lent to the node's own work."""

    def __init__(self) -> None:
        self._borrowers: dict[str, asyncio.Task[Any]] = {}

    def __contains__(self, uuid: str) -> bool:
        return uuid in self._borrowers

    @contextmanager
    def lent(self, uuid: str) -> Iterator[None]:
        """To the running task, which a recall cancels. It must have left the card when the block ends."""
        task = asyncio.current_task()
        assert task is not None
        self._borrowers[uuid] = task
        try:
            yield
        finally:
            del self._borrowers[uuid]

    async def recall(self, uuids: Iterable[str]) -> None:
        """Returns when no borrower is on these cards. One stuck in the driver then shows as a foreign process."""
        borrowers = [self._borrowers[uuid] for uuid in uuids if uuid in self._borrowers]
        for task in borrowers:
            if not task.cancelling():
                task.cancel()
        if borrowers:
            await asyncio.wait(borrowers, timeout=RECALL_SECONDS)
