import os
from contextlib import suppress

from rackwise import NotFoundError, PermissionDeniedError, UnavailableError, job
from rackwise.addresses import node_socket
from rackwise.facts.tokens import bearer
from rackwise.runtime.identity.socket_callers import SocketCallers
from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.server import node_actions
from rackwise.v1 import node_pb2 as pb
from tests.secure import everything, refusal, until

FLEET = {"nodes": [{"name": "n", "gpus": 2, "model": "H100-80GB", "min_power_limit_watts": 200}]}


async def test_a_user_prepares_its_own_allocation_there_and_does_nothing_else(site):
    await site.up(FLEET)
    assert node_socket(site.state).stat().st_mode & 0o777 == 0o666
    ana = await site.caller("ana", "tenant-user", tenant="t")
    grant = await ana.allocate(job("mine"))
    assert grant.uuids[0] in str(await ana.prepare_shard(grant.allocation))
    colleague, outsider = [await site.caller("bo", "tenant-user", tenant=tenant) for tenant in "tu"]
    assert isinstance(await refusal(colleague.prepare_shard(grant.allocation)), PermissionDeniedError)
    assert isinstance(await refusal(outsider.prepare_shard(grant.allocation)), NotFoundError)
    error = await refusal(ana.call(pb.SetPowerLimitRequest(device_uuid=grant.uuids[0], watts=300)))
    assert isinstance(error, PermissionDeniedError)
    outsider = site.client(state=site.folder / "unreadable")
    assert (await refusal(outsider.prepare_shard(grant.allocation))).reason == "NO_CREDENTIAL"


async def test_the_hosts_owner_gets_in_during_an_outage_and_what_it_did_reaches_the_ledger_once(site, monkeypatch):
    await site.apart(FLEET)
    operator = await site.caller("olga", "operator")
    uuid = (await operator.get_node("n")).devices[0].uuid
    await operator.call(pb.SetPowerLimitRequest(device_uuid=uuid, watts=300))
    await site.stop("scheduler")
    await site.stop("attestation")
    owner = site.client()
    await owner.call(pb.SetPowerLimitRequest(device_uuid=uuid, watts=400))
    with monkeypatch.context() as patch:
        patch.setattr(node_actions, "MAX_WAITING_ACTIONS", 1)
        error = await refusal(site.client(retry_seconds=0).call(pb.SetPowerLimitRequest(device_uuid=uuid, watts=500)))
        assert "waiting for the ledger" in error.message
    blind = site.client(operator.credentials.token, retry_seconds=0)
    assert isinstance(await refusal(blind.call(pb.GetDetectionRequest())), UnavailableError)
    await site.stop("node")
    await site.serve("node")
    await site.serve("attestation")

    async def recorded():
        entries = await everything(operator.list_ledger_entries(action="socket"))
        return len(entries) > 1 and [
            (each.source, each.record.event.actor, each.record.event.action) for each in entries
        ]

    assert await until(recorded) == [
        ("node:n", "olga", "socket.set_power_limit"),
        ("node:n", "host:n", "socket.set_power_limit"),
    ]
    assert (
        await refusal(site.client((site.state / "node.token").read_text()).revoke_credentials("x"))
    ).reason == "BAD_CREDENTIAL"


async def test_a_stream_on_the_socket_ends_at_a_revocation_and_not_at_an_outage(site):
    await site.up()
    own = await site.joined("other")
    peers = Peers(site.settings().peer_address_of, own.channel_tls)
    callers = SocketCallers(site.folder / "owner.token", "other", peers, site.clock)
    revoked, kept = [
        await callers.identify("a method", dict([bearer(await site.token(name, "viewer"))]), None) for name in "ab"
    ]

    async def current():
        callers.is_current(revoked), callers.is_current(kept)
        await callers.recheck()
        return callers.is_current(revoked), callers.is_current(kept)

    assert await current() == (True, True)
    await site.client().revoke_credentials("a")
    assert await current() == (False, True)
    await site.stop("up")
    assert await current() == (False, True)
    await peers.close()


async def test_no_token_is_sent_to_another_users_socket_in_a_folder_that_anyone_can_write(site, monkeypatch):
    await site.up()
    socket, client = node_socket(site.state), site.client()
    with suppress(PermissionError):
        os.chown(socket, 12345, 12345)  # Root's own would be trusted.
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    if socket.parent == site.state.resolve():
        site.state.chmod(0o1777)
    assert "is not sent your token" in (await refusal(client.call(pb.GetDetectionRequest()))).message
