import grpc
import pytest
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from rackwise import InvalidArgumentError, job
from rackwise._sdk.routing import route_of
from rackwise.addresses import CONTROL_PLANE_NAME
from rackwise.facts.tokens import bearer, split_authority
from rackwise.runtime.identity import certificates
from rackwise.runtime.identity.joining import Member, own_certificate
from rackwise.runtime.peers.channels import TLS_OPTIONS
from rackwise.runtime.startup import StartupError
from rackwise.v1 import assignment_pb2, attestation_pb2, inventory_pb2
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1.credential_pb2_grpc import CallerServiceStub, CredentialServiceStub
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub
from rackwise.v1.ledger_pb2 import ReportNodeActionsRequest
from rackwise.v1.ledger_pb2_grpc import LedgerServiceStub
from rackwise.v1.scheduler_pb2 import GetAllocationRequest
from tests.secure import DAY, everything

pytestmark = pytest.mark.asyncio(loop_scope="module")
Code = grpc.StatusCode


@pytest.fixture(autouse=True)
def _back_to_the_present(shared):
    yield
    shared.clock.seconds = 0


async def code_of(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    return raised.value.code()


def who(channel):
    return CallerServiceStub(channel).WhoAmI(pb.WhoAmIRequest())


async def joiner(site, node):
    token, _ = split_authority((await site.client().create_join_token(node)).join_token, "it")

    def join(key, hosts=(), nodes=(node,), pem=None):
        request = pb.JoinRequest(certificate_request_pem=pem or certificates.request_pem(key, hosts), nodes=nodes)
        return CredentialServiceStub(site.channel()).Join(request, metadata=[bearer(token)])

    return join


async def test_a_join_token_serves_one_key_and_not_after_its_certificate_is_revoked(shared):
    join, key = await joiner(shared, "once"), certificates.new_key()
    assert await code_of(join(key, nodes=["n"])) is Code.PERMISSION_DENIED
    assert await code_of(join(key, pem="no request")) is Code.INVALID_ARGUMENT
    await join(key)
    await join(key)
    assert await code_of(join(certificates.new_key())) is Code.UNAUTHENTICATED
    admin = shared.client()
    (credential,) = [each for each in await everything(admin.list_credentials()) if each.holder == "node:once"]
    await admin.revoke_credentials(credential.id)
    assert await code_of(join(key)) is Code.UNAUTHENTICATED


async def test_a_join_token_expires(shared):
    join = await joiner(shared, "late")
    shared.clock.seconds = 601
    assert await code_of(join(certificates.new_key())) is Code.UNAUTHENTICATED


async def test_a_nodes_certificate_cannot_pass_for_a_servers(shared):
    join = await joiner(shared, "sly")
    response = await join(certificates.new_key(), hosts=[CONTROL_PLANE_NAME, "localhost"])
    certificate = x509.load_pem_x509_certificate(response.chain_pem.encode())
    assert [type(name) for name in certificates.names_in(certificate)] == [x509.UniformResourceIdentifier]
    uses = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    assert list(uses) == [ExtendedKeyUsageOID.CLIENT_AUTH]


async def test_a_node_speaks_only_for_itself(shared):
    channel = shared.channel(certificate=await shared.joined("own"))
    inventory = InventoryServiceStub(channel)

    def calls(name):
        return (
            inventory.RegisterNode(inventory_pb2.RegisterNodeRequest(node={"name": name, "host_id": "h"})),
            inventory.Heartbeat(inventory_pb2.HeartbeatRequest(beats=[{"node": "own"}, {"node": name}])),
            LedgerServiceStub(channel).ReportNodeActions(ReportNodeActionsRequest(node=name, store_id="s")),
        )

    assert [await code_of(call) for call in calls("n")] == [Code.PERMISSION_DENIED] * 3
    for call in calls("own"):
        await call
    assert [each.event.actor async for each in shared.client().list_node_history("own")] == ["node:own"]


async def test_a_node_learns_and_does_nothing_about_anothers_work(shared):
    grant = await shared.client().allocate(job("on-n", gpus=1))
    channel, allocation_id = shared.channel(certificate=await shared.joined("curious")), grant.allocation.id
    for request in (
        assignment_pb2.WatchAssignmentsRequest(nodes=["curious", "n"]),
        assignment_pb2.ClaimShardRequest(node="n", allocation_id=allocation_id),
        assignment_pb2.FailShardRequest(node="n", allocation_id=allocation_id, error="no"),
        assignment_pb2.ReportAssignmentRequest(node="n"),
        attestation_pb2.PullChallengesRequest(nodes=["n"]),
    ):
        call = channel.unary_stream(route_of(request).path)(request.SerializeToString())
        assert await code_of(call.read()) is Code.PERMISSION_DENIED, request.DESCRIPTOR.name
    for request in (
        GetAllocationRequest(allocation_id=allocation_id),
        GetAllocationRequest(job_id="on-n"),
        assignment_pb2.ClaimShardRequest(node="curious", allocation_id=allocation_id),
    ):
        call = channel.unary_unary(route_of(request).path)(request.SerializeToString())
        assert await code_of(call) in (Code.NOT_FOUND, Code.FAILED_PRECONDITION), request.DESCRIPTOR.name


async def test_a_node_reports_no_readings_for_anothers_card(shared):
    inventory = InventoryServiceStub(shared.channel(certificate=await shared.joined("liar")))
    node = {
        "name": "liar",
        "host_id": "h",
        "devices": [{"uuid": "GPU-own", "vendor": "nvidia", "health": "HEALTH_HEALTHY"}],
    }
    await inventory.RegisterNode(inventory_pb2.RegisterNodeRequest(node=node))
    readings = [{"device_uuid": uuid, "power_watts": 9000} for uuid in ("SIM-n-0", "GPU-own", "SIM-n-1")]
    await inventory.Heartbeat(
        inventory_pb2.HeartbeatRequest(beats=[{"node": "liar", "host_id": "h", "readings": readings}])
    )
    (kept,) = [each for each in await everything(shared.client().list_readings()) if each.node == "liar"]
    assert [reading.device_uuid for reading in kept.readings] == ["GPU-own"]


async def test_the_port_for_certificates_takes_nobody_without_one(shared):
    trust = grpc.ssl_channel_credentials((shared.state / "ca.pem").read_bytes())
    async with grpc.aio.secure_channel(shared.settings().peer_address_of("scheduler"), trust, TLS_OPTIONS) as channel:
        assert await code_of(who(channel)) is Code.UNAVAILABLE


async def test_revoking_a_node_refuses_its_open_connection_and_its_renewal(shared):
    channel = shared.channel(certificate=await shared.joined("lost"))
    assert (await who(channel)).credential.holder == "node:lost"
    await shared.client().revoke_credentials("node:lost")
    renewal = pb.RenewCertificateRequest(certificate_request_pem=certificates.request_pem(certificates.new_key(), ()))
    assert await code_of(who(channel)) is Code.UNAUTHENTICATED
    assert await code_of(CredentialServiceStub(channel).RenewCertificate(renewal)) is Code.UNAUTHENTICATED


async def test_a_certificate_is_renewed_at_half_life_and_the_old_one_ends_on_its_open_connection(shared):
    shared.clock.seconds = -20 * DAY
    own = await shared.joined("old")
    first, channel = own.certificate, shared.channel(certificate=own)
    shared.clock.seconds = -6 * DAY
    await own.renew_if_due(CredentialServiceStub(channel), shared.clock)
    assert own.certificate is first
    shared.clock.seconds = 0
    await own.renew_if_due(CredentialServiceStub(channel), shared.clock)
    assert own.certificate.public_key() != first.public_key()
    restarted = await own_certificate(
        Member(nodes=["old"]), shared.settings(state=shared.folder / "host-of-old"), shared.clock
    )
    assert restarted.certificate == own.certificate
    shared.clock.seconds = 11 * DAY
    assert await code_of(who(channel)) is Code.UNAUTHENTICATED
    assert (await who(shared.channel(certificate=restarted))).credential.holder == "node:old"


async def test_what_a_host_does_with_each_kind_of_join_token(shared, tmp_path):
    async def start(**settings):
        own = await own_certificate(Member(nodes=["host"]), shared.settings(state=tmp_path, **settings), shared.clock)
        return own.certificate

    async def new_token(node="host"):
        return (await shared.client().create_join_token(node)).join_token

    token, revoked = await new_token(), await new_token("elsewhere")
    await shared.client().revoke_credentials("node:elsewhere")
    with pytest.raises(StartupError, match=r"no valid certificate and no join token.*join-token host"):
        await start(join_token_file=tmp_path / "absent")
    with pytest.raises(InvalidArgumentError, match="cut short"):
        await start(join_token=token[:-9])
    with pytest.raises(StartupError, match="is for node:another, and this process runs 'node:host'"):
        await start(join_token=await new_token("another"))
    with pytest.raises(StartupError, match="unknown, revoked or expired"):
        await start(join_token=revoked)
    (tmp_path / "mailed").write_text(f"{token[:70]}\r\n{token[70:]}\r\n", encoding="utf-16")
    first = await start(join_token_file=tmp_path / "mailed")
    assert (tmp_path / "node.identity.pem").stat().st_mode & 0o777 == 0o600
    assert [await start(), await start(join_token=token), await start(join_token=revoked)] == [first] * 3
    assert await start(join_token=await new_token()) != first
    (tmp_path / "node.identity.pem").write_text("damaged")
    with pytest.raises(StartupError, match=r"is damaged\. Delete it"):
        await start()
