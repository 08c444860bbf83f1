"""The request ids of the allocations that ended last, so that a delayed Allocate cannot revive one."""

import hashlib
from array import array

from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.job_pb2 import Job
from rackwise_scheduler.state.lifecycle import has_its_id

MAX_ENDED_REQUESTS = 100_000
_KEY_BYTES, _ID_BYTES = 16, 26  # An id has 19, and one more for each digit that its revision has past the ninth.
_BUCKETS = 4096


class EndedRequests:
    """Finds an ended allocation by a request id that it answered.

    Each bucket holds keys and ids end to end, oldest first. That takes a fifth of the memory of a dict.
    """

    def __init__(self, most: int = MAX_ENDED_REQUESTS) -> None:
        self._buckets = [bytearray() for _ in range(_BUCKETS)]
        self._order = array("H", [0]) * most  # A ring of each entry's bucket.
        self._added = 0

    def remember(self, allocation: Allocation) -> None:
        for request_id in allocation.request_ids:
            index, key = _place(allocation.job, request_id)
            if key not in self._buckets[index]:
                laps, position = divmod(self._added, len(self._order))
                if laps:
                    del self._buckets[self._order[position]][: _KEY_BYTES + _ID_BYTES]
                self._buckets[index] += key + allocation.id.encode().ljust(_ID_BYTES)
                self._order[position] = index
                self._added += 1

    def forget(self, allocation: Allocation) -> None:
        for request_id in allocation.request_ids:
            index, key = _place(allocation.job, request_id)
            if (start := self._buckets[index].find(key)) >= 0:
                self._buckets[index][start : start + _KEY_BYTES] = bytes(_KEY_BYTES)

    def allocation_id(self, job: Job, request_id: str) -> str | None:
        index, key = _place(job, request_id)
        if (start := self._buckets[index].find(key)) < 0:
            return None
        return self._buckets[index][start + _KEY_BYTES :][:_ID_BYTES].rstrip().decode()

    def apply(self, _before: Allocation | None, after: Allocation | None) -> None:
        """An allocation that has its id again has had its release taken back."""
        if after is not None and self._added and has_its_id(after):
            self.forget(after)


def _place(job: Job, request_id: str) -> tuple[int, bytes]:
    key = hashlib.blake2b(f"{job.tenant}\0{job.id}\0{request_id}".encode(), digest_size=_KEY_BYTES).digest()
    return (key[0] << 8 | key[1]) % _BUCKETS, key
