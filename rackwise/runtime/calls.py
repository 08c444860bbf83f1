"""What surrounds every call: identity, authorisation, the load limit, its span, and the status of its error.

A servicer is a plain class with one `async def Method(self, request)` for each RPC; a streaming one yields.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from opentelemetry import context as otel_context
from opentelemetry import trace

from rackwise.errors import InternalError, InvalidArgumentError, RackwiseError, UnavailableError
from rackwise.runtime.access import Authenticator, authorize, current_caller
from rackwise.runtime.tracing import parent_context, tracer
from rackwise.status import DETAILS_KEY, to_call_error

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]
Handler = Callable[[bytes, Context], Awaitable[Any]]

# Timers send these all day. They get a span only as part of a caller's trace.
_BACKGROUND_PREFIXES = ("Heartbeat", "Acknowledge", "PullChallenges")


async def abort(context: Context, error: RackwiseError) -> NoReturn:
    status = to_call_error(error)
    await context.abort(grpc.StatusCode[error.code], status.message, ((DETAILS_KEY, status.SerializeToString()),))


class Gate:
    """Lets calls into one server."""

    def __init__(self, authenticate: Authenticator, *, max_calls: int, max_streams: int) -> None:
        self.authenticate = authenticate
        self._max_calls = max_calls
        self._max_streams = max_streams
        self._calls = 0
        self._streams: set[asyncio.Task[Any]] = set()
        self._writing: set[asyncio.Task[Any]] = set()
        self._stopping = False

    def handlers(self, service: ServiceDescriptor, servicer: object) -> dict[str, "grpc.RpcMethodHandler[Any, Any]"]:
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
        for method in service.methods:
            behaviour, path = getattr(servicer, method.name), f"{service.full_name}/{method.name}"
            if method.server_streaming:
                make, run = grpc.unary_stream_rpc_method_handler, self._streaming(behaviour)
            else:
                make, run = grpc.unary_unary_rpc_method_handler, self._unary(behaviour)
            handlers[method.name] = make(
                self._surround(path, GetMessageClass(method.input_type), run),
                response_serializer=GetMessageClass(method.output_type).SerializeToString,
            )
        return handlers

    def end_streams(self) -> None:
        """Watches never finish by themselves, so a graceful stop tells them to go elsewhere."""
        self._stopping = True
        # gRPC cannot send a status after a cancelled write, so those streams end by themselves once it is done.
        for task in self._streams - self._writing:
            task.cancel()

    def _surround(
        self, path: str, request_class: type[Message], run: Callable[[Message, Context], Awaitable[Any]]
    ) -> Handler:
        service, _, method = path.partition("/")
        attributes = {"rpc.system": "grpc", "rpc.service": service, "rpc.method": method}
        background = method.startswith(_BACKGROUND_PREFIXES)

        async def handle(body: bytes, context: Context) -> Any:
            metadata: dict[str, Any] = dict(context.invocation_metadata() or ())
            traceparent = metadata.get("traceparent", "")
            span: trace.Span = trace.INVALID_SPAN
            if traceparent or not background:
                parent = parent_context(traceparent, metadata.get("tracestate", ""))
                span = tracer.start_span(path, parent, trace.SpanKind.SERVER, attributes)
            token = otel_context.attach(trace.set_span_in_context(span))
            try:
                current_caller.set(authorize(path, self.authenticate(metadata.items())))
                return await run(_parse(request_class, body), context)
            except Exception as raised:
                if context.done():
                    return None  # The caller has gone, and a write to it failed.
                await abort(context, _report(path, span, raised))
            finally:
                otel_context.detach(token)
                span.end()

        return handle

    def _unary(self, behaviour: Callable[[Any], Awaitable[Message]]) -> Callable[[Message, Context], Awaitable[Any]]:
        async def run(request: Message, _context: Context) -> Message:
            if self._calls >= self._max_calls:
                raise UnavailableError(f"the server is at its limit of {self._max_calls} calls", reason="OVERLOADED")
            self._calls += 1
            try:
                return await behaviour(request)
            finally:
                self._calls -= 1

        return run

    def _streaming(
        self, behaviour: Callable[[Any], AsyncGenerator[Message]]
    ) -> Callable[[Message, Context], Awaitable[Any]]:
        async def run(request: Message, context: Context) -> None:
            if len(self._streams) >= self._max_streams:
                raise UnavailableError(
                    f"the server is at its limit of {self._max_streams} watches", reason="OVERLOADED"
                )
            task = asyncio.current_task()
            assert task is not None
            self._streams.add(task)
            try:
                async with aclosing(behaviour(request)) as responses:
                    async for response in responses:
                        self._writing.add(task)
                        await context.write(response)
                        self._writing.discard(task)
                        if self._stopping:
                            raise _stopping()
            except asyncio.CancelledError:
                if self._stopping:
                    raise _stopping() from None
                raise
            except grpc.aio.InternalError:
                return  # The caller left during a write.
            finally:
                self._streams.discard(task)
                self._writing.discard(task)

        return run


def _stopping() -> UnavailableError:
    return UnavailableError("the server is stopping", reason="STOPPING")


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
    return error
