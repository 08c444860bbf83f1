"""Where the next page of the queue begins, though jobs have left it since the last."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rackwise.errors import invalid_field

_MOST_REMEMBERED = 8


class Bookmark(NamedTuple):
    """How many jobs have been listed, and the last of them. A count alone would skip one for each that has left."""

    listed: int
    last_ids: list[str]

    @classmethod
    def read(cls, text: str) -> "Bookmark":
        listed, *last_ids = text.split(" ") if text else ["0"]
        if not listed.isdecimal() or len(listed) > 9 or len(last_ids) > _MOST_REMEMBERED:
            raise invalid_field("page_token", "did not come from this call")
        return cls(int(listed), last_ids)

    def resume(self, index_of: Callable[[str], int | None]) -> int:
        """After the last that still waits. If none does, the queue has most likely moved past them all."""
        found = next((index for key in reversed(self.last_ids) if (index := index_of(key)) is not None), -1)
        return min(found + 1, self.listed)

    def after(self, listed: int, page_ids: Sequence[str]) -> str:
        return " ".join([str(listed), *[*self.last_ids, *page_ids][-_MOST_REMEMBERED:]])
