"""Pages of a list, ordered by key. A token holds the last key, so changes between pages skip and repeat nothing."""

import base64
import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from google.protobuf.message import Message

from rackwise.errors import invalid_field
from rackwise.limits import DEFAULT_PAGE_SIZE, MAX_PAGE_BYTES, MAX_PAGE_SIZE
from rackwise.runtime.messages import copy_of

M = TypeVar("M", bound=Message)
_CHECK_BYTES = 6


class Pager:
    """Reads `page_size` and `page_token` from any list request. A token works only with the same filters."""

    def __init__(self, request: Any) -> None:
        if request.page_size < 0:
            raise invalid_field("page_size", f"is {request.page_size}, but cannot be negative")
        self.size: int = min(request.page_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
        filters = copy_of(request)
        filters.page_size, filters.page_token = 0, ""
        self._scope: bytes = request.DESCRIPTOR.name.encode() + filters.SerializeToString(deterministic=True)
        self.after = self._read(request.page_token) if request.page_token else ""

    def take(self, items: Iterable[tuple[str, M]]) -> tuple[list[M], str]:
        """One page and the next token, from keyed items that are in order and come after `after`."""
        page: list[M] = []
        size_bytes, last_key = 0, ""
        for key, item in items:
            if len(page) == self.size or size_bytes >= MAX_PAGE_BYTES:
                return page, self.token(last_key)
            page.append(item)
            size_bytes, last_key = size_bytes + item.ByteSize(), key
        return page, ""

    def take_from(self, items: Mapping[str, M], matches: Callable[[M], bool] = lambda _: True) -> tuple[list[M], str]:
        keys = sorted(items)
        return self.take((key, items[key]) for key in keys[bisect_right(keys, self.after) :] if matches(items[key]))

    def token(self, last_key: str) -> str:
        return base64.urlsafe_b64encode(self._check(last_key.encode()) + last_key.encode()).decode()

    def _check(self, key: bytes) -> bytes:
        return hashlib.blake2b(self._scope + b"\0" + key, digest_size=_CHECK_BYTES).digest()

    def _read(self, token: str) -> str:
        try:
            raw = base64.urlsafe_b64decode(token)
            if raw[:_CHECK_BYTES] == self._check(raw[_CHECK_BYTES:]):
                return raw[_CHECK_BYTES:].decode()
        except ValueError:
            pass
        raise invalid_field("page_token", "did not come from this call with these filters")
