"""Small conveniences for protobuf messages."""

from typing import TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)


def copy_of(message: M) -> M:
    """Stored messages are shared with watchers and with rollback, so a change always starts from a copy."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
