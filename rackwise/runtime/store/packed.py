"""Messages kept as their bytes, which take a seventh of the memory. For those that are many, and seldom read."""

from collections.abc import Iterator, MutableMapping
from sys import intern
from typing import Generic, TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)


class Packed(MutableMapping[str, M], Generic[M]):
    """Each read gives a new message."""

    _message: type[M]

    def __init__(self, twin: "Packed[M] | None" = None) -> None:
        """What its twin already holds is not held again."""
        self._bodies: dict[str, bytes] = {}
        self._twins: dict[str, bytes] = {} if twin is None else twin._bodies

    def __getitem__(self, key: str) -> M:
        body = self._bodies[key]
        return self._message.FromString(body)

    def __setitem__(self, key: str, value: M) -> None:
        self._message, body = type(value), value.SerializeToString()
        self._bodies[intern(key)] = self._twins[key] if self._twins.get(key) == body else body

    def __delitem__(self, key: str) -> None:
        del self._bodies[key]

    def __contains__(self, key: object) -> bool:
        return key in self._bodies

    def __iter__(self) -> Iterator[str]:
        return iter(self._bodies)

    def __len__(self) -> int:
        return len(self._bodies)

    def clear(self) -> None:
        self._bodies.clear()
