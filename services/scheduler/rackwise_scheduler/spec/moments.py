"""Times in requests and in messages."""

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.errors import invalid_field

_YEAR_2100_SECONDS = 4_102_444_800


def time_ns(field: str, time: Timestamp) -> int:
    if not (0 <= time.seconds <= _YEAR_2100_SECONDS and 0 <= time.nanos < 10**9):
        raise invalid_field(field, "must be a valid time from 1970 to 2100")
    return time.ToNanoseconds()


def time_text(nanoseconds: int) -> str:
    return Timestamp(seconds=nanoseconds // 10**9).ToJsonString()
