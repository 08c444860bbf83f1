"""What surrounds every call: identity, authorisation, the load limits, its span, and the status of its error.

A servicer is a plain class with one `async def Method(self, request)` for each RPC. One that streams its responses
yields them, and one whose caller streams is given an async iterator of requests.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from opentelemetry import context as otel_context
from opentelemetry import trace

from rackwise.errors import (
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
    RackwiseError,
    UnauthenticatedError,
    UnavailableError,
)
from rackwise.limits import MAX_NAME_CHARS
from rackwise.runtime.access.callers import Caller, caller_account, current_caller
from rackwise.runtime.access.rpcs import UNTRACED, authorize, rpc_at
from rackwise.runtime.identity.authenticators import Authenticator, Context
from rackwise.runtime.server.anonymous import AnonymousCallers
from rackwise.runtime.server.backlog import Backlog
from rackwise.runtime.server.caller_limits import CallerLimits, OpenCalls
from rackwise.runtime.server.turns import Turns
from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.telemetry.metrics.process import count_error, timed
from rackwise.runtime.telemetry.tracing import parent_context, tracer
from rackwise.runtime.timing.clock import Clock
from rackwise.status import DETAILS_KEY, to_call_error

log = logging.getLogger(__name__)

Handler = Callable[[Any, Context], Awaitable[Any]]
Run = Callable[[Caller, Any, Context], Awaitable[Any]]

_SHAPES: dict[tuple[bool, bool], Callable[..., "grpc.RpcMethodHandler[Any, Any]"]] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


async def abort(context: Context, error: RackwiseError) -> NoReturn:
    status = to_call_error(error)
    await context.abort(grpc.StatusCode[error.code], status.message, ((DETAILS_KEY, status.SerializeToString()),))


@dataclass(slots=True, eq=False)
class _Stream:
    """An open streaming call, which a stop or a revocation can end."""

    task: asyncio.Task[Any]
    caller: Caller
    accounts: tuple[OpenCalls, ...]
    writing: bool = False
    cancelled: bool = False
    ending: RackwiseError | None = None

    def end(self, error: RackwiseError) -> None:
        # gRPC cannot send a status after a cancelled write, so a write gets until the next time to finish.
        if not self.cancelled and (self.ending or not self.writing):
            self.cancelled = self.task.cancel()
        self.ending = error


class Gate:
    """Lets calls into one server."""

    def __init__(
        self,
        authenticator: Authenticator,
        settings: RuntimeSettings,
        clock: Clock,
        is_leading: Callable[[], bool] = lambda: True,
    ) -> None:
        self.backlog = Backlog(settings.max_backlog)
        self._is_leading = is_leading
        self._authenticator = authenticator
        self._limits = CallerLimits(settings, clock)
        self._anonymous = AnonymousCallers(clock)
        self._turns = Turns(clock)
        self._max_calls = settings.max_calls
        self._max_streams = settings.max_streams
        self._calls = 0
        self._streams: set[_Stream] = set()
        self._stopping = False

    def handlers(self, service: ServiceDescriptor, servicer: object) -> dict[str, "grpc.RpcMethodHandler[Any, Any]"]:
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
        for method in service.methods:
            shape = (method.client_streaming, method.server_streaming)
            path, behaviour = f"{service.full_name}/{method.name}", getattr(servicer, method.name)
            run = self._streaming(method, behaviour) if any(shape) else timed(path, self._unary(method, behaviour))
            handlers[method.name] = _SHAPES[shape](
                self._surround(path, run),
                response_serializer=GetMessageClass(method.output_type).SerializeToString,
            )
        return handlers

    def end_streams(self) -> None:
        """Watches never finish by themselves, so a graceful stop tells them to go elsewhere."""
        self._stopping = True
        for stream in self._streams:
            stream.end(_stopping())

    def sweep(self) -> None:
        """Ends the quiet streams of callers that are revoked or expired. A busy one is checked at each message."""
        self._limits.forget_idle()
        self._turns.forget_idle()
        for stream in self._streams:
            if not self._authenticator.is_current(stream.caller):
                stream.end(_lapsed(stream.caller))

    def _surround(self, path: str, run: Run) -> Handler:
        service, _, method = path.partition("/")
        attributes = {"rpc.system": "grpc", "rpc.service": service, "rpc.method": method}
        background = UNTRACED in rpc_at(path).traits
        may_shed, is_open, backlog = rpc_at(path).may_be_shed, rpc_at(path).is_open, self.backlog
        overloaded = UnavailableError(f"over {backlog.most} calls are waiting: try again", reason="OVERLOADED")
        shed = to_call_error(overloaded)
        shedding = grpc.StatusCode.UNAVAILABLE, shed.message, ((DETAILS_KEY, shed.SerializeToString()),)

        async def handle(body: Any, context: Context) -> Any:
            if may_shed and not backlog.admit():
                count_error(path, overloaded)
                await context.abort(*shedding)
            metadata: dict[str, Any] = dict(context.invocation_metadata() or ())
            traceparent = metadata.get("traceparent", "")
            span: trace.Span = trace.INVALID_SPAN
            if traceparent or not background:
                parent = parent_context(traceparent, metadata.get("tracestate", ""))
                span = tracer.start_span(path, parent, trace.SpanKind.SERVER, attributes)
            token = otel_context.attach(trace.set_span_in_context(span))
            try:
                self._check_leading()
                if is_open:
                    caller = self._anonymous.admit(context.peer(), len(body))
                else:
                    caller = authorize(path, await self._authenticator.identify(path, metadata, context))
                current_caller.set(caller)
                response = await run(caller, body, context)
                # Again, since the process may have been paused, and an answer from memory passes no fence.
                self._check_leading()
                return response
            except Exception as raised:
                if context.done():
                    return None  # The caller has gone, and a write to it failed.
                await abort(context, _report(path, span, raised if self._is_leading() else _not_leading()))
            finally:
                otel_context.detach(token)
                span.end()

        return handle

    def _unary(self, method: MethodDescriptor, behaviour: Callable[[Any], Awaitable[Message]]) -> Run:
        request_class, turns = GetMessageClass(method.input_type), self._turns
        rpc = rpc_at(f"{method.containing_service.full_name}/{method.name}")
        takes_turns, has_job = rpc.may_be_shed, "job" in method.input_type.fields_by_name

        async def answer(request: Message, context: Context) -> Message:
            # gRPC cancels a call at its deadline too, but only once the event loop has a turn.
            if context.time_remaining() == 0:
                raise DeadlineExceededError("the call's deadline passed before its turn came, and it was not run")
            return await behaviour(request)

        async def run(caller: Caller, body: bytes, context: Context) -> Message:
            if self._calls - (0 if takes_turns else turns.waiting) >= self._max_calls:
                raise UnavailableError(f"the server is at its limit of {self._max_calls} calls", reason="OVERLOADED")
            accounts = self._limits.enter(caller, len(body), stream=False)
            self._calls += 1
            try:
                request: Any = _parse(request_class, body)
                if takes_turns:
                    account = caller_account(request.job.tenant[:MAX_NAME_CHARS] if has_job else "")
                    return await turns.run(account, answer(request, context))
                return await answer(request, context)
            finally:
                self._calls -= 1
                self._limits.leave(accounts, stream=False)

        return run

    def _streaming(self, method: MethodDescriptor, behaviour: Callable[[Any], Any]) -> Run:
        request_class = GetMessageClass(method.input_type)

        async def run(caller: Caller, body: Any, context: Context) -> Any:
            if len(self._streams) >= self._max_streams:
                raise UnavailableError(
                    f"the server is at its limit of {self._max_streams} watches", reason="OVERLOADED"
                )
            task = asyncio.current_task()
            assert task is not None
            accounts = self._limits.enter(caller, 0 if method.client_streaming else len(body), stream=True)
            self._streams.add(stream := _Stream(task, caller, accounts))
            try:
                if method.client_streaming:
                    result = behaviour(self._read(stream, request_class, body))
                else:
                    result = behaviour(_parse(request_class, body))
                return await (self._write(stream, result, context) if method.server_streaming else result)
            except asyncio.CancelledError:
                if stream.ending:
                    raise stream.ending from None
                raise
            except grpc.aio.InternalError:
                return None  # The caller left during a write.
            finally:
                self._streams.discard(stream)
                self._limits.leave(accounts, stream=True)

        return run

    async def _read(
        self, stream: _Stream, request_class: type[Message], bodies: AsyncIterator[bytes]
    ) -> AsyncGenerator[Message]:
        async for body in bodies:
            if pause_seconds := self._limits.pause_for(stream.caller, stream.accounts, len(body)):
                await asyncio.sleep(pause_seconds)
            self._check_current(stream)
            yield _parse(request_class, body)

    async def _write(self, stream: _Stream, responses: AsyncGenerator[Message], context: Context) -> None:
        async with aclosing(responses):
            try:
                async for response in responses:
                    self._check_current(stream)
                    stream.writing = True
                    await context.write(response)
                    stream.writing = False
                    if stream.ending or self._stopping:
                        raise stream.ending or _stopping()
            finally:
                stream.cancelled = True  # So that the servicer may clean up undisturbed.

    def _check_leading(self) -> None:
        if not self._is_leading():
            raise _not_leading()

    def _check_current(self, stream: _Stream) -> None:
        self._check_leading()
        if not self._authenticator.is_current(stream.caller):
            raise _lapsed(stream.caller)


def _stopping() -> UnavailableError:
    return UnavailableError("the server is stopping", reason="STOPPING")


def _not_leading() -> UnavailableError:
    message = "this process has stopped leading, and the call may or may not have taken effect: repeat it"
    return UnavailableError(message, reason="NOT_LEADER")


def _lapsed(caller: Caller) -> UnauthenticatedError:
    return UnauthenticatedError(f"the credential of {caller.name} was revoked, or has expired", reason="BAD_CREDENTIAL")


def _parse(request_class: type[Message], body: bytes) -> Message:
    try:
        return request_class.FromString(body)
    except DecodeError:
        raise InvalidArgumentError(f"the request is not a valid {request_class.DESCRIPTOR.full_name}") from None


def _report(path: str, span: trace.Span, raised: Exception) -> RackwiseError:
    if isinstance(raised, RackwiseError):
        error = raised
        log.debug("call refused", extra={"method": path, "reason": error.reason, "cause": error.message})
    else:
        log.error("call failed", exc_info=raised, extra={"method": path})
        trace_id = f"{span.get_span_context().trace_id:032x}"
        error = InternalError(f"the server failed; its log has the cause under trace {trace_id}")
        span.set_status(trace.StatusCode.ERROR, type(raised).__name__)
    span.set_attributes({"rpc.grpc.status_code": grpc.StatusCode[error.code].value[0], "rackwise.reason": error.reason})
    count_error(path, error)
    return error
