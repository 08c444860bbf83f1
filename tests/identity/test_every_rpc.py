"""Calls every RPC that reflection lists, as each role and with no credential."""

import asyncio

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from rackwise._sdk.identity_calls import ROLES
from rackwise.addresses import node_socket
from rackwise.facts.tokens import bearer, new_token, split_authority
from rackwise.runtime.access.callers import Permission
from rackwise.runtime.access.rpcs import RPCS
from rackwise.runtime.identity.roles import PERMISSIONS
from rackwise.v1.credential_pb2 import WhoAmIRequest
from rackwise.v1.credential_pb2_grpc import CallerServiceStub

pytestmark = pytest.mark.asyncio(loop_scope="module")

Code = grpc.StatusCode
HEALTH = "grpc.health.v1.Health"
TOKEN_ROLES = ("admin", "operator", "viewer", "tenant-admin", "tenant-user")
OPEN = {f"rackwise.v1.SignInService/{name}" for name in ("GetSignInOptions", "BeginSignIn", "FinishSignIn")}
READING = (
    "Get",
    "List",
    "Search",
    "Watch",
    "Wait",
    "Explain",
    "Preview",
    "Check",
    "Verify",
    "ProvePool",
    "WhoAmI",
    "ServerReflectionInfo",
)


async def listed_methods(channel, metadata):
    async def ask(**question):
        call = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
            [reflection_pb2.ServerReflectionRequest(**question)], metadata=metadata
        )
        (response,) = [each async for each in call]
        return response

    methods = {}
    for listed in (await ask(list_services="")).list_services_response.service:
        for encoded in (await ask(file_containing_symbol=listed.name)).file_descriptor_response.file_descriptor_proto:
            file = FileDescriptorProto.FromString(encoded)
            for service in file.service:
                if f"{file.package}.{service.name}" == listed.name != HEALTH:
                    methods |= {f"{listed.name}/{method.name}": method for method in service.method}
    return methods


async def outcome(channel, path, metadata):
    """The request cannot be parsed, so a call that is let in stops there, and changes nothing."""
    call = channel.stream_stream(f"/{path}")(iter([b"\xff\xff"]), metadata=metadata, timeout=30)
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        async for _ in call:
            pass
    return raised.value.code()


async def walk(channel, methods, metadata):
    codes = await asyncio.gather(*(outcome(channel, path, metadata) for path in methods))
    return dict(zip(methods, codes, strict=True))


def by_the_table(methods, permissions):
    return {
        path: Code.INVALID_ARGUMENT
        if RPCS[path].permissions & {*permissions, Permission.SIGN_IN}
        else Code.PERMISSION_DENIED
        for path in methods
    }


async def header(site, role):
    tenant = "t" if role.startswith("tenant") else ""
    return [bearer(await site.token(f"a-{role}", role, tenant=tenant))]


@pytest.fixture(params=["control-plane", "node-socket"])
def where(request):
    return request.param


def open_channel(site, where):
    return site.channel() if where == "control-plane" else grpc.aio.insecure_channel(f"unix:{node_socket(site.state)}")


async def test_every_listed_rpc_has_a_rule(shared):
    served, admin = {}, await header(shared, "admin")
    for where in ("control-plane", "node-socket"):
        async with open_channel(shared, where) as channel:
            served |= await listed_methods(channel, admin)
    assert {"rackwise.v1.SchedulerService/Allocate", "rackwise.v1.NodeService/PrepareShard"} < set(served)
    assert set(served) - set(RPCS) == set()


async def test_each_token_gets_what_the_table_says_and_an_unknown_caller_gets_nothing(shared, where):
    async with open_channel(shared, where) as channel:
        methods = await listed_methods(channel, await header(shared, "admin"))
        for role in TOKEN_ROLES:
            found = await walk(channel, methods, await header(shared, role))
            assert found == by_the_table(methods, PERMISSIONS[ROLES[role]]), role
        for unknown in ([], [bearer(new_token())], [("authorization", "Basic YTpi")]):
            found = await walk(channel, methods, unknown)
            assert {path for path in found if found[path] is not Code.UNAUTHENTICATED} == OPEN & set(methods)


async def test_a_caller_is_told_exactly_the_calls_that_let_it_in(shared):
    channel = shared.channel()
    methods = await listed_methods(channel, await header(shared, "admin"))
    for role in TOKEN_ROLES:
        metadata = await header(shared, role)
        told = (await CallerServiceStub(channel).WhoAmI(WhoAmIRequest(), metadata=metadata)).methods
        let_in = {
            path for path, code in (await walk(channel, methods, metadata)).items() if code is Code.INVALID_ARGUMENT
        }
        assert set(told) & set(methods) - OPEN == let_in - OPEN, role


@pytest.mark.parametrize(("role", "member"), [("node", {"node": "other"}), ("service", {"service": "facility"})])
async def test_each_certificate_gets_what_the_table_says(shared, role, member):
    channel = shared.channel(certificate=await shared.joined(**member))
    methods = await listed_methods(channel, [])
    assert await walk(channel, methods, []) == by_the_table(methods, PERMISSIONS[ROLES[role]])


async def test_a_join_token_can_only_join(shared):
    channel = shared.channel()
    methods = await listed_methods(channel, await header(shared, "admin"))
    token, _ = split_authority((await shared.client().create_join_token("new")).join_token, "it")
    found = await walk(channel, methods, [bearer(token)])
    let_in = {path for path in found if found[path] is not Code.PERMISSION_DENIED}
    assert let_in == {"rackwise.v1.CredentialService/Join", *OPEN}


def allowed(role):
    return {path.partition("/")[2] for path, rpc in RPCS.items() if rpc.permissions & PERMISSIONS[ROLES[role]]}


async def test_the_table_itself_keeps_each_role_in_its_place():
    assert set(PERMISSIONS) == set(ROLES.values())
    assert {name for name in allowed("viewer") if not name.startswith(READING)} == {"SignOut"}
    assert allowed("tenant-user") < allowed("tenant-admin") < allowed("admin")
    assert allowed("viewer") < allowed("operator") < allowed("admin")
    assert allowed("admin") - allowed("operator") == {
        "CreateToken",
        "ConfirmTokens",
        "RotateLedgerKey",
        "ExportLedger",
        "ApplySignInSettings",
    }
    assert allowed("admin").isdisjoint({"RegisterNode", "ClaimShard", "SubmitProofs", "WatchCredentials", "Join"})
    for role in ("node", "service", "tenant-admin"):
        assert allowed(role).isdisjoint({"Evict", "HoldDomain", "ApplyPools", "CreateJoinToken", "ListLedgerEntries"})
    assert allowed("node").isdisjoint({"Allocate", "Release", "ListAllocations", "ListNodes", "WatchJournal"})
    assert allowed("tenant-admin").isdisjoint({"GetStats", "ListReadings", "ListMeters", "WatchNodes", "ListMigCards"})
    assert not any(Permission.DECLARE_POWER in PERMISSIONS[ROLES[role]] for role in ("tenant-admin", "tenant-user"))
