"""The reading side of the store: its collections and its journal, without the ways to write."""

from collections.abc import AsyncGenerator, Callable, Mapping
from types import MappingProxyType
from typing import Any, Generic, Protocol, TypeVar

from google.protobuf.message import Message

from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.watch.watches import watch
from rackwise.v1.event_pb2 import Event, WatchPosition

M = TypeVar("M", bound=Message)
T = TypeVar("T")


class Records(Generic[M]):
    """One stored collection, which can be read, observed and watched, but not changed."""

    def __init__(self, journal: Journal, collection: Collection[M]) -> None:
        self._journal, self._collection = journal, collection
        self.latest: Mapping[str, M] = MappingProxyType(collection.latest)
        self.committed: Mapping[str, M] = MappingProxyType(collection.committed)
        self.key_of, self.observe = collection.key_of, collection.observe
        self.observe_commits = collection.observe_commits

    def watch(
        self, request: Any, matches: Callable[[M], bool] = lambda _: True
    ) -> AsyncGenerator[tuple[WatchPosition, list[tuple[Event | None, M]]]]:
        return watch(self._journal, self._collection, request, matches)


class Commits(Protocol):
    """What a reader may know of the journal: how far it has come, and when a change is durable."""

    @property
    def revision(self) -> int: ...
    @property
    def next_revision(self) -> int: ...
    @property
    def rollbacks(self) -> int: ...
    def can_commit(self) -> bool: ...
    def check_capacity(self) -> None: ...
    async def turn(self) -> None: ...
    async def keep_up(self, *, for_anyone: bool) -> None: ...
    async def settled(self) -> None: ...
    async def durably(self, decide: Callable[[], T]) -> T: ...
