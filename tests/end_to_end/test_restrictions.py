"""Once a restricting call has returned, no later grant ignores it: not with callers racing, nor after a crash."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from rackwise import Budget, RefusedError, job
from rackwise.v1.power_pb2 import Meter
from tests.deployments import Embedded
from tests.processes import eventually

pytestmark = pytest.mark.slow


def host(name):
    return {"name": name, "gpus": 8, "model": "H100-80GB", "labels": {"site": "fra", "rack": name, "pdu": name}}


def budget(domain, cap_watts=10_000):
    return {"domain": domain, "cap_watts": cap_watts}


def reading(kind, subject, watts):
    return [Meter(kind=f"METER_KIND_{kind}", subject=subject, watts=watts)]


FLEET = {
    "nodes": [host(name) for name in ("a", "b", "c", "free", "full")],
    "budgets": [budget("rack:a"), budget("rack:c"), budget("rack:full", 1)],
}

# Each shuts its node, or with False opens it again. Node b has a high reading, but no budget until it is moved.
RESTRICTIONS = {
    "hold": ("a", lambda client, on: client.hold_domain("rack:a") if on else client.unhold_domain("rack:a")),
    "budget": ("a", lambda client, on: client.apply_budgets([Budget(**budget("rack:a", 1 if on else 10_000))])),
    "feed": ("a", lambda client, on: client.mark_feed("a", down=on)),
    "relabel": ("a", lambda client, on: client.label_node("a", {"rack": "full" if on else "a"})),
    "pdu reading": ("a", lambda client, on: client.push_readings(reading("PDU", "a", 10_000 * on))),
    "host reading": ("a", lambda client, on: client.push_readings(reading("HOST", "a", 10_000 * on))),
    "gpu reading": ("a", lambda client, on: client.push_readings(reading("GPU", "SIM-a-7", 10_001 * on))),
    "move with a reading": ("b", lambda client, on: client.label_node("b", {"rack": "c" if on else "b"}, force=True)),
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory, shared_database):
    with Embedded(
        tmp_path_factory.mktemp("restrictions"),
        FLEET,
        enforce_timeout_seconds=30,
        ramp_seconds=0,
        database=shared_database,
    ) as suite:
        with suite.client() as client:
            client.push_readings(reading("HOST", "b", 10_000))
        yield suite
        assert suite.violations() == []


@pytest.mark.parametrize("name", RESTRICTIONS)
async def test_no_call_made_after_an_enforced_restriction_is_granted(suite, name):
    (node, restrict), ids = RESTRICTIONS[name], count()

    async def is_granted():
        with suppress(RefusedError):
            grant = await client.allocate(job(f"{name} {next(ids)}"), allowed_nodes=[node])
            await client.force_release(grant.allocation)
            return True
        return False

    async def race(until):
        while not until.done():
            await is_granted()
        return await is_granted()

    async with suite.async_client() as client, asyncio.timeout(60):
        for _ in range(3):
            while not await is_granted():
                pass
            restricting = asyncio.ensure_future(restrict(client, True))
            granted = await asyncio.gather(*(race(restricting) for _ in range(3)))
            assert (await restrict(client, False)).enforced
            assert restricting.result().enforced
            assert granted == [False] * 3


def test_holds_outages_and_a_silent_meters_reading_last_through_a_crash(tmp_path, database):
    def refusals():
        return {
            node: client.explain(job("trial"), allowed_nodes=[node]).reason for node in ("a", "b", "c", "free", "full")
        }

    with Embedded(tmp_path, FLEET, meter_silence_seconds=0.2, database=database) as suite:
        with suite.client() as client:
            client.hold_domain("rack:a", reason="new door")
            client.mark_feed("b", down=True)
            client.push_readings(reading("PDU", "c", 9400))
            before = refusals()
        suite.kill()
        with suite.start().client() as client:
            assert refusals() == before
            assert [node for node, reason in before.items() if not reason] == ["free"]
            eventually(lambda: "silent meter on pdu:fra/c" in client.explain(job("trial"), allowed_nodes=["c"]).message)
            assert client.clear_meters("pdu:c").enforced
            assert client.allocate(job("after"), allowed_nodes=["c"]).allocation.id
        assert suite.violations() == []
