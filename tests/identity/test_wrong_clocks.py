"""Certificates, when the clock has been ahead and when their process has been suspended."""

import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from rackwise import RackwiseError, job
from rackwise.runtime.identity import own_certificate
from rackwise.v1.credential_pb2 import WhoAmIRequest
from rackwise.v1.credential_pb2_grpc import CallerServiceStub, CredentialServiceStub
from tests.secure import DAY, ShiftedClock, open_site, until


async def test_a_node_that_renews_while_the_clock_is_20_days_ahead_is_not_locked_out(tmp_path):
    async with open_site(tmp_path) as site:
        await site.up()
        own = await site.joined("far")
        first = own.certificate
        site.clock.seconds = 20 * DAY
        await own.renew_if_due(CredentialServiceStub(site.channel("attestation", own)), site.clock)
        site.clock.seconds = 0
        assert own.certificate != first
        assert own.certificate.not_valid_before_utc < datetime.now(UTC)
        assert await CallerServiceStub(site.channel("scheduler", own)).WhoAmI(WhoAmIRequest())


class Suspended(ShiftedClock):
    """TLS goes on by the real clock, which a test cannot move."""

    def wall_ns(self):
        return time.time_ns()


async def renewed_after_40_days(site):
    async def runs_a_job():
        with suppress(RackwiseError):
            return await client.prepare_shard((await client.allocate(job("after"))).allocation)

    async def is_followed():
        return not (await client.get_ledger_checkpoint()).lagging_sources

    client = site.client()
    site.clock.seconds = 40 * DAY
    await until(runs_a_job)
    await until(is_followed)


async def test_up_renews_after_being_suspended_past_its_certificates_life(tmp_path, monkeypatch):
    monkeypatch.setattr(own_certificate, "_CHECK_SECONDS", 0.05)
    async with open_site(tmp_path, Suspended()) as site:
        await renewed_after_40_days(await site.up())


@pytest.mark.slow
async def test_services_that_share_attestations_folder_join_again_after_being_suspended(tmp_path, monkeypatch):
    monkeypatch.setattr(own_certificate, "_CHECK_SECONDS", 0.05)
    async with open_site(tmp_path, Suspended()) as site:
        await renewed_after_40_days(await site.apart())
