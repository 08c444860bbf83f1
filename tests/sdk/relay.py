"""Stands between a client and the server, and loses the replies that a test tells it to."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc

from rackwise.addresses import CHANNEL_OPTIONS


class Relay(grpc.GenericRpcHandler):
    def __init__(self, server):
        self.requests = defaultdict(list)
        """What has arrived, as bytes, by the method's name."""
        self.lose_reply = {}
        """For a method's next call: what happens after the server has answered, before the reply is lost."""
        self.unreachable = set()
        """Methods whose calls fail without reaching the server."""
        self.unknown = set()
        """Methods that the server seems not to have, as an older one."""
        self._channel = grpc.insecure_channel(server, CHANNEL_OPTIONS)
        self._server = grpc.server(ThreadPoolExecutor(4), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def service(self, details):
        name = details.method.rpartition("/")[2]
        if name in self.unknown:
            return None

        def forward(request, context):
            self.requests[name].append(request)
            if name in self.unreachable:
                context.abort(grpc.StatusCode.UNAVAILABLE, "unreachable")
            try:
                reply = self._channel.unary_unary(details.method)(request, timeout=60, wait_for_ready=True)
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())
            if meanwhile := self.lose_reply.pop(name, None):
                meanwhile()
                context.abort(grpc.StatusCode.UNAVAILABLE, "the reply was lost")
            return reply

        return grpc.unary_unary_rpc_method_handler(forward)

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_exception):
        self._server.stop(None).wait()
        self._channel.close()
