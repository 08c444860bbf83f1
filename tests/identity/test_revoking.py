"""What ends with a credential, and what does not bring it back."""

import pytest

from rackwise import FailedPreconditionError, UnauthenticatedError, UnavailableError, job
from rackwise.v1.credential_pb2 import Credential
from rackwise.v1.execute_pb2 import ReadOutputRequest
from rackwise.v1.scheduler_pb2 import GetAllocationRequest, WatchAllocationsRequest
from rackwise_attestation.credentials.issued import issued_by
from tests.processes import run_rackwise
from tests.secure import ONE_NODE, everything, open_site, refusal, until


async def holders(admin, role=""):
    return sorted(each.holder for each in await everything(admin.list_credentials(role=role)))


async def test_revoking_a_holder_ends_what_it_made_unless_that_is_kept(site):
    admin = (await site.up()).client()
    for tenant, keep_issued, left in (("a", False, []), ("b", True, ["b/second", "b/third"])):
        boss = await site.caller("boss", "tenant-admin", tenant=tenant)
        second = site.client((await boss.create_token("second", "tenant-admin")).token)
        await second.create_token("third", "tenant-user")
        await admin.revoke_credentials(f"{tenant}/boss", keep_issued=keep_issued)
        assert [each.holder for each in await everything(admin.list_credentials(tenant=tenant))] == left
        if not keep_issued:
            assert isinstance(await refusal(second.allocate(job("j"))), UnauthenticatedError)


async def test_revoking_a_holder_ends_what_it_made_with_a_token_that_has_since_been_replaced(site):
    admin = (await site.up()).client()
    first = await admin.create_token("boss", "tenant-admin", tenant="a")
    second = site.client((await site.client(first.token).create_token("second", "tenant-admin")).token)
    await second.create_token("third", "tenant-user")
    await admin.create_token("boss", "tenant-admin", tenant="a")
    await admin.create_token("other", "tenant-user", tenant="a")
    await admin.revoke_credentials(first.credential.id, keep_issued=True)
    await admin.revoke_credentials("a/boss")
    assert [each.holder for each in await everything(admin.list_credentials(tenant="a"))] == ["a/other"]


async def test_revoking_an_admin_spares_its_successor_and_the_hosts_that_have_joined(site):
    first = (await site.up()).client()
    await site.joined("joined")
    await first.create_join_token("invited")
    successor = await site.caller("olga", "admin")
    await successor.revoke_credentials("admin")
    assert await holders(successor) == ["node:joined", "node:n", "olga", "service:all"]


def test_a_token_that_does_not_name_its_makers_id_ends_with_any_older_credential_of_that_holder():
    maker = Credential(id="m", holder="t/boss", create_time={"seconds": 5})
    before, after = (Credential(id=f"at {n}", creator="t/boss", create_time={"seconds": n}) for n in (4, 6))
    assert issued_by([maker], [maker, before, after], spared_id="") == [after]


async def test_a_node_that_joins_again_loses_its_earlier_certificate(site):
    admin = (await site.up()).client()
    await site.joined("spare")
    (earlier,) = [each for each in await everything(admin.list_credentials()) if each.holder == "node:spare"]
    await site.joined("spare")
    (later,) = [each for each in await everything(admin.list_credentials()) if each.holder == "node:spare"]
    assert later.id != earlier.id


async def test_a_live_node_keeps_its_certificate_until_it_is_accepted_under_the_new_one(site):
    admin = (await site.apart()).client()
    (earlier,) = await everything(admin.list_credentials(role="node"))
    await site.joined("n")  # A second host, which inventory never accepts.
    assert await holders(admin, "node") == ["node:n", "node:n"]
    await site.stop("node")
    await site.serve("node", join_token=(await admin.create_join_token("n")).join_token)

    async def replaced():
        left = await everything(admin.list_credentials(role="node"))
        return len(left) == 1 and left[0].id != earlier.id

    await until(replaced)


async def test_nothing_but_an_operators_invitation_brings_a_revoked_node_back(site):
    admin = (await site.up()).client()
    await admin.create_join_token("n")
    (certificate,) = [each for each in await everything(admin.list_credentials(role="node")) if each.creator != "admin"]
    await admin.revoke_credentials(certificate.id)
    await site.stop("up")
    await site.up()
    assert await holders(admin, "node") == []
    assert (await refusal(admin.allocate(job("j")))).reason == "NODE_SILENT"
    assert isinstance(await refusal(admin.create_join_token("n", unless_revoked=True)), FailedPreconditionError)
    await admin.create_join_token("n")
    await site.stop("up")
    await site.up()
    await admin.allocate(job("j"))


@pytest.mark.slow
async def test_after_a_restore_older_tokens_wait_for_an_admin(site, tmp_path):
    admin = (await site.up()).client()
    tokens = {name: await site.token(name, "tenant-user", tenant="t") for name in ("good", "revoked-since")}
    tokens["admin"] = (site.state / "admin.token").read_text().strip()
    leased = await site.client(tokens["good"]).allocate(job("j", lease=60))
    await admin.create_join_token("used-since")
    await site.stop("up")
    run_rackwise("state", "backup", tmp_path / "backup.zip", "--state", site.state).check_returncode()
    (tmp_path / "new").mkdir()
    run_rackwise("state", "restore", tmp_path / "backup.zip", "--state", tmp_path / "new/state").check_returncode()
    async with open_site(tmp_path / "new") as restored:
        admin = (await restored.up(ONE_NODE)).client()
        good, revoked, old_admin = map(restored.client, tokens.values())
        assert isinstance(await refusal(old_admin.who_am_i()), UnauthenticatedError)
        assert (await refusal(good.allocate(job("new")))).reason == "TOKEN_HELD"
        await good.renew(leased.allocation)
        for following in (
            GetAllocationRequest(allocation_id=leased.allocation.id),
            WatchAllocationsRequest(allocation_id=leased.allocation.id),
            ReadOutputRequest(allocation_id=leased.allocation.id, follow=True),
        ):
            impatient = restored.client(tokens["good"], retry_seconds=0)
            is_unary = isinstance(following, GetAllocationRequest)
            error = await refusal(impatient.call(following) if is_unary else anext(impatient.stream(following)))
            assert (type(error), error.reason) == (UnavailableError, "TOKEN_HELD")
        assert "node:used-since" not in await holders(admin)
        await admin.confirm_tokens("t/good")
        await restored.stop("up")
        await restored.up(ONE_NODE)
        await good.release(leased.allocation)
        assert (await refusal(revoked.allocate(job("other")))).reason == "TOKEN_HELD"
