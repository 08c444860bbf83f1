"""The three shapes of operation. Each is described once, and both clients carry it out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.errors import InvalidArgumentError, RackwiseError
from rackwise.limits import MAX_PAGE_SIZE
from rackwise.v1 import event_pb2

T = TypeVar("T")
Seconds = float | timedelta


@dataclass(frozen=True, slots=True)
class Call(Generic[T]):
    request: Message
    result: Callable[[Any], T]


@dataclass(frozen=True, slots=True)
class Listing(Generic[T]):
    request: Any
    items: Callable[[Any], Iterable[T]]

    def __post_init__(self) -> None:
        self.request.page_size = MAX_PAGE_SIZE


class Watch(Generic[T]):
    """Resumes where it broke off, hides heartbeats, and joins the parts of a snapshot into one message."""

    def __init__(self, request: Any, after_revision: int | None) -> None:
        self.request = request
        self._parts: Any = None
        if after_revision is not None:
            request.start.CopyFrom(event_pb2.WatchStart(after_revision=after_revision))

    def restart(self) -> None:
        self._parts = None

    def receive(self, response: Any) -> T | None:
        position = response.position
        if self._parts is not None:
            self._parts.MergeFrom(response)
            response, self._parts = self._parts, None
        if position.phase == event_pb2.WATCH_PHASE_SNAPSHOT:
            self._parts = response
            return None
        self.request.start.CopyFrom(event_pb2.WatchStart(after_revision=position.revision, store_id=position.store_id))
        update: T = response
        return None if position.phase == event_pb2.WATCH_PHASE_HEARTBEAT else update

    def recover(self, _error: RackwiseError, /) -> bool:
        """Whether it has changed its request to one that can be sent at once."""
        return False

    def finish(self) -> bool:
        """Called when the server has ended the stream in order. Says whether the watch ends with it."""
        return False


def as_list(names: str | Iterable[str]) -> list[str]:
    """One name is a list of one, not of its letters."""
    return [names] if isinstance(names, str) else list(names)


def duration(seconds: Seconds | None) -> Duration | None:
    if seconds is None:
        return None
    message = Duration()
    message.FromTimedelta(seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds))
    return message


def why_not_one_moment(time: datetime) -> str:
    """Empty unless a change of the clocks skips this time, or repeats it and nothing says which is meant."""
    first, second = (time.replace(fold=fold).timestamp() for fold in (0, 1))
    if first > second:
        return "does not exist, since the clocks go forward then"
    if first < second and time.tzinfo is None and not time.fold:
        return "comes twice, since the clocks go back then; add its offset from UTC, such as +01:00"
    return ""


def timestamp(time: datetime | None) -> Timestamp | None:
    if time is None:
        return None
    if doubt := why_not_one_moment(time):
        raise InvalidArgumentError(f"the time {time.isoformat(' ')} {doubt}")
    message = Timestamp()
    message.FromDatetime(time.astimezone())
    return message


def whole_response(response: T) -> T:
    return response
