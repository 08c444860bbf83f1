"""Streams in which the caller sends, through the gate on a real channel."""

import asyncio

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, wrappers_pb2
from google.protobuf.wrappers_pb2 import StringValue

from rackwise.runtime.access.callers import Caller, Permission
from rackwise.runtime.access.rpcs import RPCS, Rpc
from rackwise.runtime.server.host import Host, Service
from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.timing.clock import Clock
from tests.servicer_double import AuthenticatorDouble

Code = grpc.StatusCode
_TEXT = {"input_type": ".google.protobuf.StringValue", "output_type": ".google.protobuf.StringValue"}
_METHODS = [
    {"name": "Join", "client_streaming": True, **_TEXT},
    {"name": "Echo", "client_streaming": True, "server_streaming": True, **_TEXT},
    {"name": "Flood", "server_streaming": True, **_TEXT},
]
_FILE = descriptor_pb2.FileDescriptorProto(
    name="test_streams.proto",
    package="test",
    dependency=[wrappers_pb2.DESCRIPTOR.name],
    service=[{"name": "Talk", "method": _METHODS}],
)
TALK = descriptor_pool.Default().AddSerializedFile(_FILE.SerializeToString()).services_by_name["Talk"]


class Talk:
    def __init__(self):
        self.heard, self.ended = [], asyncio.Event()

    async def Join(self, requests):
        return StringValue(value="".join([request.value async for request in requests]))

    async def Echo(self, requests):
        try:
            async for request in requests:
                self.heard.append(request.value)
                yield request
        finally:
            self.ended.set()

    async def Flood(self, _request):
        try:
            while True:
                yield StringValue(value="x" * (1 << 20))
        finally:
            self.ended.set()

    def open(self, method, shape="stream_stream"):
        return getattr(self.channel, shape)(
            f"/test.Talk/{method}", StringValue.SerializeToString, StringValue.FromString
        )


@pytest.fixture
async def talk(monkeypatch):
    for method in TALK.methods:
        monkeypatch.setitem(RPCS, f"test.Talk/{method.name}", Rpc(frozenset({Permission.READ})))
    monkeypatch.setattr("rackwise.runtime.server.host._SWEEP_SECONDS", 0.02)
    talk, caller = Talk(), Caller("ana", frozenset({Permission.READ}), share=1)
    talk.authenticator = AuthenticatorDouble(lambda _: caller)
    settings = RuntimeSettings(caller_max_streams=1, caller_max_request_bytes=4096, stop_grace_seconds=0.1)
    host = Host(settings, talk.authenticator, Clock(), pytest.fail)
    address = host.listen("127.0.0.1:0")
    host.add(Service([(TALK, talk)]))
    await host.start()
    async with grpc.aio.insecure_channel(address) as talk.channel:
        yield talk
    await host.stop()


async def echoing(talk):
    call = talk.open("Echo")()
    await call.write(StringValue(value="first"))
    assert (await call.read()).value == "first"
    return call


async def test_a_caller_streams_and_gets_one_answer(talk):
    assert (await talk.open("Join", "stream_unary")([StringValue(value=each) for each in "abc"])).value == "abc"


async def test_a_stream_counts_against_its_caller_until_it_ends(talk):
    call = await echoing(talk)
    second = talk.open("Join", "stream_unary")([])
    assert (await second.code(), await second.details()) == (Code.UNAVAILABLE, "ana is at its limit of 1 open streams")
    await call.write(StringValue(value="x" * 4096))
    assert await call.code() is Code.INVALID_ARGUMENT
    assert await talk.open("Join", "stream_unary")([]) == StringValue()


async def test_nothing_more_is_heard_from_a_revoked_caller(talk):
    call = await echoing(talk)
    talk.authenticator.lapsed.add("ana")
    await call.write(StringValue(value="second"))
    assert (await call.code(), talk.heard, talk.ended.is_set()) == (Code.UNAUTHENTICATED, ["first"], True)


async def test_a_revoked_caller_cannot_keep_a_stream_by_not_reading(talk):
    call = talk.open("Flood", "unary_stream")(StringValue())
    await call.read()
    await asyncio.sleep(0.1)  # For the server's write to block.
    talk.authenticator.lapsed.add("ana")
    await talk.ended.wait()
    talk.authenticator.lapsed.clear()
    assert await talk.open("Join", "stream_unary")([]) == StringValue()
    call.cancel()
