"""The gate and its host, over a real channel."""

import asyncio
import importlib
import json
import logging
import pkgutil

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_status import rpc_status

import rackwise.v1
from rackwise import RefusedError
from rackwise.addresses import CHANNEL_OPTIONS
from rackwise.runtime.access.callers import ADMIN, Caller, Permission, caller_name
from rackwise.runtime.access.rpcs import _BY_SERVICE, RPCS
from rackwise.runtime.server.host import Host, Service
from rackwise.runtime.server.listening import check_listen_address
from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.telemetry.logs import StructuredFormatter
from rackwise.runtime.timing.clock import Clock
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub
from rackwise.v1.refusal_pb2 import Explanation, Rejection
from tests.servicer_double import AuthenticatorDouble

CALLERS = {"admin": ADMIN, "reader": Caller("reader", frozenset({Permission.READ_OWN}))}
AS_ADMIN, AS_READER = [("who", "admin")], [("who", "reader")]
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
Code = grpc.StatusCode


class Scripted:
    """Serves InventoryService. Every unary call does what `script` does."""

    def __init__(self):
        self.callers = []
        self.script = None

    def __getattr__(self, _method):
        async def call(_request):
            self.callers.append(caller_name())
            if self.script:
                await self.script()
            return pb.GetNodeResponse()

        return call

    async def WatchNodes(self, _request):
        yield pb.WatchNodesResponse()
        await asyncio.Future()


class Served:
    def __init__(self, state):
        settings = RuntimeSettings(state=state, insecure=True, max_calls=1, max_streams=1)
        self.servicer, self.failures = Scripted(), asyncio.Queue()
        self.authenticator = AuthenticatorDouble(lambda metadata: CALLERS.get(metadata.get("who")))
        self.host = Host(settings, self.authenticator, Clock(), self.failures.put_nowait)
        self.host.listen("127.0.0.1:0")
        self.host.add(Service([(pb.DESCRIPTOR.services_by_name["InventoryService"], self.servicer)]))
        self.channel = grpc.aio.insecure_channel(self.host.address, CHANNEL_OPTIONS)
        self.stub = InventoryServiceStub(self.channel)

    def get_node(self, metadata=AS_ADMIN):
        return self.stub.GetNode(pb.GetNodeRequest(), metadata=metadata)

    def watch(self, metadata=AS_ADMIN):
        return self.stub.WatchNodes(pb.WatchNodesRequest(), metadata=metadata)

    def list_services(self, metadata):
        request = reflection_pb2.ServerReflectionRequest(list_services="")
        call = reflection_pb2_grpc.ServerReflectionStub(self.channel).ServerReflectionInfo([request], metadata=metadata)
        return call.read()

    def raises(self, error):
        async def script():
            raise error

        self.servicer.script = script


@pytest.fixture
async def served(tmp_path):
    served = Served(tmp_path)
    await served.host.start()
    yield served
    await served.channel.close()
    await served.host.stop()


async def failure(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    return raised.value


def test_every_rpc_of_the_contract_has_a_rule_and_every_rule_an_rpc():
    modules = [each.name for each in pkgutil.iter_modules(rackwise.v1.__path__) if each.name.endswith("_pb2")]
    modules.remove("plugin_pb2")  # Plugins serve that one, each on a socket of its own.
    methods = {
        f"{service.full_name}/{method.name}"
        for module in modules
        for service in importlib.import_module(f"rackwise.v1.{module}").DESCRIPTOR.services_by_name.values()
        for method in service.methods
    }
    assert methods == {rule for rule in RPCS if rule.startswith("rackwise.")}
    assert len(RPCS) == sum(len(group) for groups in _BY_SERVICE.values() for group in groups), "one is declared twice"


def test_what_is_shed_follows_what_a_call_does_and_not_how_its_name_begins():
    is_shed = {path.partition("/")[2]: rpc.may_be_shed for path, rpc in RPCS.items()}
    assert all(map(is_shed.get, ("Allocate", "ListQueue", "ReportOwnerLoad", "RenewVerdicts")))
    assert [is_shed[name] for name in ("Heartbeat", "Renew", "Release", "FailShard", "Evict", "HoldDomain")] == [
        False
    ] * 6


async def test_without_an_identity_nothing_is_served_not_even_reflection(served):
    assert (await failure(served.get_node([]))).code() is Code.UNAUTHENTICATED
    assert (await failure(served.watch([]).read())).code() is Code.UNAUTHENTICATED
    assert (await failure(served.list_services([]))).code() is Code.UNAUTHENTICATED
    assert served.servicer.callers == []


async def test_a_caller_can_do_only_what_its_permissions_allow(served):
    await served.get_node(AS_READER)
    denied = await failure(served.stub.RetireNode(pb.RetireNodeRequest(), metadata=AS_READER))
    assert denied.code() is (await failure(served.list_services(AS_READER))).code() is Code.PERMISSION_DENIED
    assert served.servicer.callers == ["reader"]
    assert "rackwise.v1.InventoryService" in str(await served.list_services(AS_ADMIN))


async def test_a_method_without_a_rule_is_denied_even_to_an_admin(served, monkeypatch):
    monkeypatch.delitem(RPCS, "rackwise.v1.InventoryService/GetNode")
    assert (await failure(served.get_node())).code() is Code.PERMISSION_DENIED
    assert served.servicer.callers == []


async def test_health_needs_no_identity_and_serves_only_once_ready(served):
    async def status():
        return (await health_pb2_grpc.HealthStub(served.channel).Check(health_pb2.HealthCheckRequest())).status

    assert await status() == health_pb2.HealthCheckResponse.NOT_SERVING
    await served.host.ready()
    assert await status() == health_pb2.HealthCheckResponse.SERVING


async def test_overload_is_unavailable_and_passes(served):
    entered, let_go = asyncio.Event(), asyncio.Event()

    async def linger():
        entered.set()
        await let_go.wait()

    served.servicer.script = linger
    first, watch = served.get_node(), served.watch()
    await entered.wait()
    await watch.read()
    for call in (served.get_node(), served.watch().read()):
        error = await failure(call)
        assert (error.code(), "at its limit of 1" in error.details()) == (Code.UNAVAILABLE, True)
    let_go.set()
    assert await first == await served.get_node() == pb.GetNodeResponse()


async def test_an_unexpected_exception_is_internal_and_its_cause_is_only_in_the_log(served, caplog, monkeypatch):
    monkeypatch.setattr(caplog.handler, "formatter", StructuredFormatter(as_json=True))
    served.raises(KeyError("a private detail"))
    with caplog.at_level(logging.ERROR):
        error = await failure(served.get_node([*AS_ADMIN, ("traceparent", f"00-{TRACE_ID}-b7ad6b7169203331-01")]))
    assert error.code() is Code.INTERNAL
    assert TRACE_ID in error.details()
    assert not any(word in repr(error) + repr(error.trailing_metadata()) for word in ("private", "KeyError"))
    line = json.loads(caplog.text)
    assert (line["trace_id"], line["method"]) == (TRACE_ID, "rackwise.v1.InventoryService/GetNode")
    assert "a private detail" in line["exception"]
    served.servicer.script = None
    assert await served.get_node() == pb.GetNodeResponse()


async def test_the_largest_refusal_arrives_and_grpc_status_reads_it(served):
    explanation = Explanation(nodes=99, rejections=[Rejection(message="é" * 100)] * 99)
    served.raises(RefusedError("é" * 5000, explanation=explanation))
    call = served.get_node()
    assert (await failure(call)).code() is Code.RESOURCE_EXHAUSTED
    status = await rpc_status.aio.from_call(call)
    assert status.details[1].Unpack(explanation)
    assert 0 < len(explanation.rejections) < explanation.nodes


async def test_bytes_that_are_no_request_are_an_invalid_argument(served):
    call = served.channel.unary_unary("/rackwise.v1.InventoryService/GetNode")(b"\xff\xff", metadata=AS_ADMIN)
    assert (await failure(call)).code() is Code.INVALID_ARGUMENT
    assert served.servicer.callers == []


async def test_a_graceful_stop_ends_watches_and_lets_calls_finish(served):
    entered, let_go = asyncio.Event(), asyncio.Event()

    async def linger():
        entered.set()
        await let_go.wait()

    served.servicer.script = linger
    call, watch = served.get_node(), served.watch()
    await entered.wait()
    await watch.read()
    stopping = asyncio.create_task(served.host.stop())
    assert (await failure(watch.read())).details() == "the server is stopping"
    let_go.set()
    assert await call == pb.GetNodeResponse()
    await stopping


async def test_a_background_task_that_fails_is_reported(tmp_path):
    async def fail():
        raise OSError("it broke")

    served = Served(tmp_path)
    served.host.add(Service([], background=[fail]))
    await served.host.start()
    assert str(await served.failures.get()) == "it broke"
    await served.channel.close()
    await served.host.stop()


async def test_a_host_that_never_started_gives_its_port_back(tmp_path):
    never_started = Served(tmp_path)
    await never_started.channel.close()
    await never_started.host.stop()
    check_listen_address(never_started.host.address, loopback_only=True)
