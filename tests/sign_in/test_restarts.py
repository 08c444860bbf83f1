"""Sign-ins where the services run apart, stop, and come back from a backup."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from rackwise import job
from rackwise.v1.credential_pb2 import HoldTenantTokensRequest
from rackwise.v1.credential_pb2_grpc import CredentialServiceStub
from tests.secure import refusal, until
from tests.sign_in.organisation import Organisation, quick_site

pytestmark = [pytest.mark.slow, pytest.mark.oidc]


def query(site, statement):
    with closing(sqlite3.connect(site.state / "credentials.db", timeout=30)) as database, database:
        return database.execute(statement).fetchall()


async def test_a_sign_in_works_without_attestation_and_is_checked_again_after_its_restart(tmp_path, provider):
    async with quick_site(tmp_path) as site:
        org = await Organisation(await site.apart(), provider).reset()
        ana, bo = await org.sign_in("ana"), await org.sign_in("bo", tenant="apps")
        ana, bo = (site.client(each.credentials.token) for each in (ana, bo))
        await org.extended(ana), await org.extended(bo)  # Each refresh token has been replaced.
        await site.stop("attestation")
        org.pass_time(3600)
        assert (await ana.get_node("n")).name == "n"
        assert (await ana.who_am_i()).holder == "research/ana"
        provider.disable("bo")
        site.clock.seconds = 0  # TLS would take its new certificate for one from the future.
        await site.serve("attestation")
        await org.ended(bo)
        await org.extended(ana, 8 * 3600)

        async def only_one_is_kept():
            return len(await asyncio.to_thread(query, site, "SELECT key FROM refresh_tokens")) == 1

        await until(only_one_is_kept)


async def test_after_a_restore_or_the_schedulers_loss_nobody_gets_in_until_an_admin_confirms(tmp_path, provider):
    async with quick_site(tmp_path) as site:
        org = await Organisation(await site.up(), provider).reset()
        key = (await org.sign_in("ana")).credentials.token
        await site.stop("up")
        query(site, "UPDATE leader SET backup_time_ns = 1, restore_time_ns = 2")
        await site.up()
        ana = site.client(key)
        assert (await refusal(ana.allocate(job("j")))).reason == "TOKEN_HELD"
        assert "are held until an admin" in (await refusal(org.sign_in("olga"))).message
        await site.client().confirm_tokens(all=True)
        await ana.allocate(job("j"))
        await org.sign_in("olga", role="operator")
        scheduler = CredentialServiceStub(site.channel("attestation", await site.joined(service="scheduler")))
        await scheduler.HoldTenantTokens(HoldTenantTokensRequest())
        assert (await refusal(ana.who_am_i())).reason == "TOKEN_HELD"
        assert "are held until an admin" in (await refusal(org.sign_in("ana"))).message
        assert (await (await org.sign_in("olga")).who_am_i()).holder == "olga"
