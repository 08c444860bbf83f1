"""How long each card has done no work, as its node counts it."""

import asyncio
from collections.abc import Mapping

from rackwise.limits import MAX_PAGE_SIZE
from rackwise.v1.inventory_pb2 import ListReadingsRequest
from rackwise_scheduler.state.readings import OLDEST_READING_MS, list_readings
from rackwise_scheduler.state.state import State

_KEPT_SECONDS = 1.0  # So that many callers cost inventory no more than one.


class IdleCards:
    """Asks inventory for the readings, which the scheduler does not otherwise follow."""

    def __init__(self, state: State) -> None:
        self._state, self._lock = state, asyncio.Lock()
        self._idle_ns: dict[str, int] = {}
        self._read_at = float("-inf")

    async def read(self) -> Mapping[str, int]:
        """By card, with 0 for one that works. A card whose use is unknown is left out."""
        async with self._lock:
            if self._state.clock.monotonic() - self._read_at >= _KEPT_SECONDS:
                self._idle_ns = await self._fetch()
                self._read_at = self._state.clock.monotonic()
            return self._idle_ns

    async def _fetch(self) -> dict[str, int]:
        request = ListReadingsRequest(page_size=MAX_PAGE_SIZE // 2)
        idle_ns: dict[str, int] = {}
        while True:
            page = await list_readings(self._state, request)
            for reading in (reading for node in page.nodes for reading in node.readings):
                if reading.HasField("idle_ms") and reading.age_ms <= OLDEST_READING_MS:
                    idle_ns[reading.device_uuid] = max(reading.idle_ms, 0) * 10**6
            if not page.next_page_token:
                return idle_ns
            request.page_token = page.next_page_token
