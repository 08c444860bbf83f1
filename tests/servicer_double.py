"""Calls a servicer through grpcio-testing, with no socket, but inside the same gate as a real call.

grpcio-testing runs blocking servicers on threads, so each call is handed from there to the test's event loop.
"""

import asyncio
from concurrent.futures import CancelledError
from contextlib import suppress

import grpc
import grpc_testing
from google.protobuf.message_factory import GetMessageClass

from rackwise.runtime.access.callers import ADMIN
from rackwise.runtime.identity.authenticators import no_credential
from rackwise.runtime.server.calls import Gate
from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.timing.clock import Clock
from rackwise.status import DETAILS_KEY, from_call_error
from rackwise.v1.refusal_pb2 import CallError


class ServicerDouble:
    """Made, inside a running loop, from the `servicers` of a `Service`. `authenticate` gives each call's `Caller`."""

    def __init__(self, servicers, authenticate=lambda _metadata: ADMIN):
        gate = Gate(AuthenticatorDouble(authenticate), RuntimeSettings(max_calls=1000, max_streams=100), Clock())
        self._methods = {method.input_type: method for service, _ in servicers for method in service.methods}
        bridges = {service: _Bridge(service, gate.handlers(service, servicer)) for service, servicer in servicers}
        self._server = grpc_testing.server_from_dictionary(bridges, grpc_testing.strict_real_time())

    async def call(self, request):
        """The response; or raises the `RackwiseError` that the status stands for."""
        rpc = self._server.invoke_unary_unary(self._methods[request.DESCRIPTOR], (), request, None)
        response, trailers, code, details = await asyncio.to_thread(rpc.termination)
        if code is grpc.StatusCode.OK:
            return response
        error = from_call_error(CallError.FromString(dict(trailers)[DETAILS_KEY]))
        assert (code.name, details) == (error.code, error.message)
        raise error

    async def read(self, request, count=1):
        """The first messages of a stream, which is then cancelled."""
        rpc = self._server.invoke_unary_stream(self._methods[request.DESCRIPTOR], (), request, None)
        try:
            return [await asyncio.to_thread(rpc.take_response) for _ in range(count)]
        finally:
            rpc.cancel()


class AuthenticatorDouble:
    def __init__(self, caller_of):
        self.lapsed = set()
        self._caller_of = caller_of

    async def identify(self, method, metadata, _context):
        if caller := self._caller_of(metadata):
            return caller
        raise no_credential(method)

    def is_current(self, caller):
        return caller.name not in self.lapsed


class _Aborted(BaseException):
    pass


class _AsyncContext:
    """grpcio-testing's context, with the methods that grpc.aio adds."""

    def __init__(self, context):
        self._context = context
        self.responses = asyncio.Queue()

    def invocation_metadata(self):
        return self._context.invocation_metadata()

    def time_remaining(self):
        return None

    def done(self):
        return not self._context.is_active()

    async def write(self, response):
        self.responses.put_nowait(response)

    async def abort(self, code, details, trailers):
        self._context.set_code(code)
        self._context.set_details(details)
        self._context.set_trailing_metadata(trailers)
        raise _Aborted


class _Bridge:
    def __init__(self, service, handlers):
        self._loop = asyncio.get_running_loop()
        for method in service.methods:
            handler = handlers[method.name]
            if method.client_streaming:
                continue  # Those need a real channel.
            if method.server_streaming:
                setattr(self, method.name, self._streaming(handler.unary_stream))
            else:
                setattr(self, method.name, self._unary(handler.unary_unary, GetMessageClass(method.output_type)))

    def _start(self, handle, request, context):
        async def run():
            with suppress(_Aborted):
                return await handle(request.SerializeToString(), context)

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def _unary(self, handle, response_class):
        return lambda request, context: (
            self._start(handle, request, _AsyncContext(context)).result() or response_class()
        )

    def _streaming(self, handle):
        def method(request, context):
            wrapped = _AsyncContext(context)
            running = self._start(handle, request, wrapped)
            running.add_done_callback(lambda _: self._loop.call_soon_threadsafe(wrapped.responses.put_nowait, None))
            context.add_callback(running.cancel)
            with suppress(CancelledError):
                while response := asyncio.run_coroutine_threadsafe(wrapped.responses.get(), self._loop).result():
                    yield response

        return method
