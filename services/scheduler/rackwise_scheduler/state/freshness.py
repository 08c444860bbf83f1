"""How old the scheduler's view of another service is."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import grpc

from rackwise.runtime.peers.channels import RETRY_SECONDS
from rackwise.runtime.store.database import Database
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.watch.mirror import Mirror
from rackwise.v1 import event_pb2 as pb

_ACKNOWLEDGE_SECONDS = 1.0


class Freshness:
    """Acknowledges what a mirror has applied, and learns from the answers how old the mirror is.

    A message's arrival proves nothing, since it may have waited in a buffer. Reaching the revision that was newest
    when we asked proves that the mirror was complete at that moment.
    """

    def __init__(
        self,
        mirror: Mirror[Any],
        acknowledge: Callable[[pb.Acknowledgement], Awaitable[Any]],
        clock: Clock,
        stale_seconds: float,
        sender: Database,
    ) -> None:
        self._sender = sender
        self.mirror = mirror
        self._acknowledge = acknowledge
        self._clock = clock
        self._stale_seconds = stale_seconds
        self._complete_at = float("-inf")
        self._unreached: deque[tuple[pb.WatchPosition, float]] = deque(maxlen=64)

    def is_stale(self) -> bool:
        mirror = self.mirror
        while self._unreached:
            latest, asked_at = self._unreached[0]
            if latest.store_id == mirror.store_id:
                if latest.revision > mirror.revision:
                    break
                self._complete_at = asked_at
            self._unreached.popleft()
        return self._clock.monotonic() - self._complete_at > self._stale_seconds

    def age_seconds(self) -> float | None:
        """None if it has never been complete."""
        return None if self._complete_at == float("-inf") else self._clock.monotonic() - self._complete_at

    async def fresh(self) -> None:
        await self.mirror.advanced.until(lambda: not self.is_stale())

    async def confirm(self) -> None:
        applied = pb.Acknowledgement(
            revision=self.mirror.revision,
            store_id=self.mirror.store_id,
            sender_store_id=self._sender.store_id,
            sender_epoch=self._sender.epoch,
        )
        asked_at = self._clock.monotonic()
        self.note_latest((await self._acknowledge(applied)).latest, asked_at)

    def note_latest(self, latest: pb.WatchPosition, asked_at: float) -> None:
        self._unreached.append((latest, asked_at))
        self.is_stale()
        self.mirror.advanced.fire()

    async def keep_confirming(self) -> NoReturn:
        await self.mirror.synced()
        while True:
            await self._confirm_and_wait()

    async def _confirm_and_wait(self) -> None:
        revision = self.mirror.revision
        try:
            await self.confirm()
        except grpc.aio.AioRpcError:
            await asyncio.sleep(RETRY_SECONDS)  # The mirror's own loop logs the outage.
        else:
            interval = min(_ACKNOWLEDGE_SECONDS, self._stale_seconds / 4)
            await self.mirror.advanced.until(lambda: self.mirror.revision != revision, interval)
