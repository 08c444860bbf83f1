"""Private: programs import these from `rackwise`. Services raise them, and the SDK raises the same for their callers.

RackwiseError
├── InvalidArgumentError      the request is malformed
├── NotFoundError
├── AlreadyExistsError        the name or id is taken by something else
├── FailedPreconditionError   not in this state
├── RefusedError              the job fits nowhere; `explanation` says why
├── UnavailableError          no server, overload or a stale view: try again
├── DeadlineExceededError     no answer in time: the call may still have taken effect
├── UnauthenticatedError
├── PermissionDeniedError
├── UnimplementedError
└── InternalError
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from rackwise.v1.refusal_pb2 import Explanation


class RackwiseError(Exception):
    code: ClassVar[str] = "UNKNOWN"
    """The name of its gRPC status code."""

    def __init__(
        self,
        message: str,
        *,
        reason: str = "",
        metadata: Mapping[str, str] | None = None,
        explanation: Explanation | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason or self.code
        self.metadata = dict(metadata or {})
        self.explanation = explanation


class InvalidArgumentError(RackwiseError):
    code = "INVALID_ARGUMENT"


class NotFoundError(RackwiseError):
    code = "NOT_FOUND"


class AlreadyExistsError(RackwiseError):
    code = "ALREADY_EXISTS"


class FailedPreconditionError(RackwiseError):
    code = "FAILED_PRECONDITION"


class RefusedError(RackwiseError):
    code = "RESOURCE_EXHAUSTED"


class UnavailableError(RackwiseError):
    code = "UNAVAILABLE"


class DeadlineExceededError(RackwiseError):
    code = "DEADLINE_EXCEEDED"


class UnauthenticatedError(RackwiseError):
    code = "UNAUTHENTICATED"


class PermissionDeniedError(RackwiseError):
    code = "PERMISSION_DENIED"


class UnimplementedError(RackwiseError):
    code = "UNIMPLEMENTED"


class InternalError(RackwiseError):
    code = "INTERNAL"


def invalid_field(field: str, problem: str) -> InvalidArgumentError:
    """`field` is a path in the request. Words after a comma are for the message alone."""
    return InvalidArgumentError(f"{field} {problem}", metadata={"field": field.partition(", ")[0]})


def missing(kind: str, message: str, **metadata: str) -> NotFoundError:
    """`kind` is what was looked for, such as node or pool."""
    return NotFoundError(message, metadata={"missing": kind, **metadata})
