"""The following side of a watch: a copy of another service's state that lasts through its outages."""

import asyncio
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

import grpc
from google.protobuf.message import Message

from rackwise.runtime.messages import copy_of
from rackwise.runtime.peers.channels import RETRY_SECONDS
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.store.packed import Packed
from rackwise.runtime.telemetry.tracing import continue_trace
from rackwise.runtime.timing.pulse import Pulse
from rackwise.runtime.watch.watches import HEARTBEAT_SECONDS
from rackwise.v1 import event_pb2 as pb

M = TypeVar("M", bound=Message)
Stream = grpc.aio.UnaryStreamCall[Any, Any]

SILENCE_SECONDS = 3 * HEARTBEAT_SECONDS


async def follow_stream(
    activity: str,
    open_stream: Callable[[], Stream],
    receive: Callable[[Any], None],
    on_break: Callable[[], None] = lambda: None,
) -> NoReturn:
    """Reads a watch for ever, opening it again whenever it fails, ends or stops sending heartbeats."""
    outage = OutageLog(activity)
    while True:
        stream = open_stream()
        try:
            while True:
                async with asyncio.timeout(SILENCE_SECONDS):
                    response = await stream.read()
                if response is grpc.aio.EOF:
                    raise ConnectionError("the watch ended")
                receive(response)
                outage.worked()
        except (grpc.aio.AioRpcError, TimeoutError, ConnectionError) as error:
            outage.failed(error)
        finally:
            stream.cancel()
        on_break()
        await asyncio.sleep(RETRY_SECONDS)


class Mirror(Generic[M]):
    """A copy of one of another service's collections, which a watch keeps current."""

    def __init__(
        self,
        service: str,
        open_watch: Callable[[pb.WatchStart | None], Stream],
        value_of: Callable[[Any], M],
        key_of: Callable[[M], str],
        *,
        fills_in_parts: bool = False,
    ) -> None:
        """With `fills_in_parts`, the first snapshot takes effect as it comes, and so is no long stall."""
        self._fills_in_parts = fills_in_parts
        self.service = service
        self.items: Packed[M] = Packed()
        self.revision = 0
        self.store_id = ""
        self.advanced = Pulse()
        self._open_watch = open_watch
        self._value_of = value_of
        self._key_of = key_of
        self._snapshot: Packed[M] = Packed()
        self._observers: list[Callable[[M | None, M | None], None]] = []

    def observe(self, observer: Callable[[M | None, M | None], None]) -> None:
        """The observer gets each item before and after it changes; None where it does not exist."""
        self._observers.append(observer)

    async def synced(self) -> None:
        await self.advanced.until(lambda: self.store_id)

    def has_reached(self, position: pb.WatchPosition) -> bool:
        return position.store_id == self.store_id and position.revision <= self.revision

    async def follow(self) -> NoReturn:
        def resume() -> Stream:
            start = pb.WatchStart(after_revision=self.revision, store_id=self.store_id)
            return self._open_watch(start if self.store_id else None)

        await follow_stream(f"watch {self.service}", resume, self.receive, self._snapshot.clear)

    def receive(self, response: Any) -> None:
        """Applies one message. The parts of a snapshot take effect together, with the last."""
        snapshot, is_filling = self._snapshot, self._fills_in_parts and not self.store_id
        position: pb.WatchPosition = response.position
        for change in response.changes:
            value = self._value_of(change)
            if position.phase == pb.WATCH_PHASE_CHANGES:
                with continue_trace(f"apply {change.event.action}", change.event.traceparent):
                    # A copy, since an observer that kept the part would keep its whole message in memory.
                    self._set(self._key_of(value), None if change.event.removed else copy_of(value))
            else:
                snapshot[key := self._key_of(value)] = value
                if is_filling:
                    self._set(key, copy_of(value))
        if position.phase == pb.WATCH_PHASE_SNAPSHOT:
            return
        if position.phase == pb.WATCH_PHASE_SNAPSHOT_END:
            for key in self.items.keys() - snapshot.keys():
                self._set(key, None)
            for key, value in () if is_filling else snapshot.items():
                self._set(key, value)
            snapshot.clear()
        self.revision, self.store_id = position.revision, position.store_id
        self.advanced.fire()

    def _set(self, key: str, value: M | None) -> None:
        old = self.items.pop(key, None)
        if value is not None:
            self.items[key] = value
        for observer in self._observers:
            observer(old, value)
