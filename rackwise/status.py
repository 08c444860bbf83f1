"""Private. The one mapping between Rackwise's errors and gRPC statuses, in both directions."""

import grpc
from google.protobuf.any_pb2 import Any
from google.rpc import code_pb2, error_details_pb2

from rackwise import errors
from rackwise.facts.tokens import without_tokens
from rackwise.limits import MAX_ERROR_MESSAGE_BYTES, MAX_STATUS_BYTES
from rackwise.v1.refusal_pb2 import CallError, Explanation

DETAILS_KEY = "grpc-status-details-bin"
ERROR_DOMAIN = "rackwise"

_HUNG_UP = ("Socket closed", "Connection reset", "End of TCP stream")
_CANCELLED_HERE = ("Locally cancelled", "Channel closed", "Channel deallocated", "Cancelled upon garbage")
_CLASSES = {error.code: error for error in errors.RackwiseError.__subclasses__()}


def to_call_error(error: errors.RackwiseError) -> CallError:
    """The wire form, which is also a google.rpc.Status, cut to fit in gRPC's metadata."""
    message = without_tokens(error.message).encode()
    if len(message) > MAX_ERROR_MESSAGE_BYTES:
        message = message[: MAX_ERROR_MESSAGE_BYTES - 3] + b"..."
    status = CallError(code=code_pb2.Code.Value(error.code), message=message.decode(errors="ignore"))
    info = error_details_pb2.ErrorInfo(reason=error.reason, domain=ERROR_DOMAIN, metadata=error.metadata)
    status.details.add().Pack(info)
    if error.explanation is not None:
        explanation = Explanation()
        explanation.CopyFrom(error.explanation)
        packed: Any = status.details.add()
        packed.Pack(explanation)
        while status.ByteSize() > MAX_STATUS_BYTES and explanation.rejections:
            del explanation.rejections[-1]
            packed.Pack(explanation)
    return status


def from_call_error(status: CallError) -> errors.RackwiseError:
    info = error_details_pb2.ErrorInfo()
    explanation = None
    for detail in status.details:
        if detail.Is(Explanation.DESCRIPTOR):
            explanation = Explanation.FromString(detail.value)
        else:
            detail.Unpack(info)
    error_class = _CLASSES.get(code_pb2.Code.Name(status.code), errors.RackwiseError)
    return error_class(status.message, reason=info.reason, metadata=info.metadata, explanation=explanation)


def from_rpc_error(error: grpc.RpcError, address: str) -> errors.RackwiseError:
    for key, value in error.trailing_metadata() or ():  # type: ignore[misc]
        if key == DETAILS_KEY:  # type: ignore[has-type]
            return from_call_error(CallError.FromString(value))  # type: ignore[has-type]
    # Without details, the status came from gRPC itself and not from a service.
    code, details = error.code(), error.details() or ""
    if code is grpc.StatusCode.UNAVAILABLE:
        return _unreachable(details, address)
    if code is grpc.StatusCode.CANCELLED and not details.startswith(_CANCELLED_HERE):
        message = f"the server at {address} dropped the call, as it does when it is stopping or far overloaded"
        return errors.UnavailableError(message, reason="STOPPING")
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return errors.DeadlineExceededError(f"the server at {address} did not answer in time")
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return errors.InvalidArgumentError(f"the message is too large: {details}", reason="MESSAGE_TOO_LARGE")
    if code is grpc.StatusCode.UNIMPLEMENTED:
        return errors.UnimplementedError(
            f"the server at {address} does not serve this call: is that the address of the right service, "
            "and is its version as new as this one?"
        )
    return _CLASSES.get(code.name, errors.RackwiseError)(details or code.name, reason=code.name)


def _unreachable(details: str, address: str) -> errors.RackwiseError:
    """gRPC gives one status for all of these, and tells them apart only in its text."""
    if "WRONG_VERSION_NUMBER" in details:
        return errors.UnauthenticatedError(
            f"the server at {address} does not speak TLS, so it is not sent your token: does it run with --insecure?",
            reason="SERVER_WITHOUT_TLS",
        )
    if "not in peer certificate" in details or "Hostname Verification" in details:
        return errors.UnauthenticatedError(
            f"the certificate of the server at {address} is for other names: add this one to its tls_names",
            reason="SERVER_NOT_TRUSTED",
        )
    if "CERTIFICATE_VERIFY_FAILED" in details:
        return errors.UnauthenticatedError(
            f"the certificate of the server at {address} has expired, or is not from an authority that you trust: "
            "set RACKWISE_CA_FILE to its ca.pem, or RACKWISE_STATE to its state folder",
            reason="SERVER_NOT_TRUSTED",
        )
    cause = details.rpartition("error: ")[2].rpartition(": ")[2]
    metadata = {"address": address}
    if "failed to connect" in details and any(sign in details for sign in _HUNG_UP):
        metadata["hung_up"] = "true"
        cause += ". If it runs without --insecure, you need a token: see `rackwise identity login --help`"
    return errors.UnavailableError(
        f"no Rackwise server answers at {address}: {cause}", reason="NO_SERVER", metadata=metadata
    )
