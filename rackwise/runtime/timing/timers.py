"""Many deadlines, of which only the due ones cost anything to look at."""

import heapq
from collections.abc import Iterator


class Timers:
    """A deadline for each key, from which the due ones can be taken."""

    def __init__(self) -> None:
        self._due_at: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []

    def __contains__(self, key: str) -> bool:
        return key in self._due_at

    def set(self, key: str, due_at: float) -> None:
        self._due_at[key] = due_at
        heapq.heappush(self._heap, (due_at, key))
        # Replaced and cancelled entries stay in the heap, so it is rebuilt before they outnumber the rest.
        if len(self._heap) > 2 * len(self._due_at) + 64:
            self._heap = sorted((due_at, key) for key, due_at in self._due_at.items())

    def cancel(self, key: str) -> None:
        self._due_at.pop(key, None)

    def pop_due(self, now: float) -> list[str]:
        return list(self.due(now)) if self._heap and self._heap[0][0] <= now else []

    def due(self, now: float) -> Iterator[str]:
        """Takes each only when it is asked for, so one that is moved or cancelled meanwhile is not given."""
        while self._heap and self._heap[0][0] <= now:
            due_at, key = heapq.heappop(self._heap)
            if self._due_at.get(key) == due_at:
                del self._due_at[key]
                yield key
