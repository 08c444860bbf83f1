"""Each node's newest readings. They live in memory only, outside the journal, so they never wake the scheduler."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

from rackwise.limits import MAX_PAGE_SIZE
from rackwise.runtime.timing.clock import Clock, timestamp
from rackwise.runtime.watch.watches import HEARTBEAT_SECONDS
from rackwise.v1.device_pb2 import Reading
from rackwise.v1.inventory_pb2 import NodeReadings

_BATCH_SECONDS = 1.0


class Readings:
    def __init__(self, clock: Clock) -> None:
        self.by_node: dict[str, NodeReadings] = {}
        self._clock = clock
        self._unsent: list[set[str]] = []

    def replace(self, node: str, readings: Sequence[Reading]) -> None:
        if readings:
            self.by_node[node] = NodeReadings(
                node=node, receive_time=timestamp(self._clock.now_ns()), readings=readings
            )
        elif self.by_node.pop(node, None) is None:
            return
        for unsent in self._unsent:
            unsent.add(node)

    async def watch(self) -> AsyncGenerator[list[NodeReadings]]:
        unsent = set(self.by_node)
        self._unsent.append(unsent)
        try:
            quiet_seconds = HEARTBEAT_SECONDS
            while True:
                while unsent or quiet_seconds >= HEARTBEAT_SECONDS:
                    names = [unsent.pop() for _ in range(min(len(unsent), MAX_PAGE_SIZE))]
                    quiet_seconds = 0
                    yield [self.by_node.get(name) or NodeReadings(node=name) for name in names]
                    if len(names) < MAX_PAGE_SIZE:
                        break
                await asyncio.sleep(_BATCH_SECONDS)
                quiet_seconds += _BATCH_SECONDS
        finally:
            self._unsent = [other for other in self._unsent if other is not unsent]
