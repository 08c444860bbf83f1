"""Durations and times in requests."""

from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.errors import invalid_field
from rackwise.limits import MAX_DURATION_SECONDS

_NS_PER_SECOND = 1_000_000_000
_LAST_SECOND = 7_258_118_400  # The year 2200, well within 64 bits of nanoseconds.


def duration_ns(field: str, duration: Duration) -> int:
    nanoseconds = duration.seconds * _NS_PER_SECOND + duration.nanos
    if not 0 <= nanoseconds <= MAX_DURATION_SECONDS * _NS_PER_SECOND or not 0 <= duration.nanos < _NS_PER_SECOND:
        raise invalid_field(field, f"must be from 0 to {MAX_DURATION_SECONDS} seconds")
    return nanoseconds


def time_ns(field: str, time: Timestamp) -> int:
    if not 0 <= time.seconds < _LAST_SECOND or not 0 <= time.nanos < _NS_PER_SECOND:
        raise invalid_field(field, "must be a time between the years 1970 and 2200")
    return time.seconds * _NS_PER_SECOND + time.nanos


def grace_of(message: Any) -> Duration | None:
    """The `grace` of any message that has one, checked. None means each job's own."""
    if not message.HasField("grace"):
        return None
    grace: Duration = message.grace
    duration_ns("grace", grace)
    return grace
