"""Holds that add up, and racks that NetBox has as off, as the scheduler enforces them."""

from datetime import UTC, datetime, timedelta

import pytest

from rackwise import Budget, job
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from rackwise.v1.power_pb2 import OVER_BUDGET_ACTION_CAP, OVER_BUDGET_ACTION_EVICT
from rackwise_facility.netbox import Feed, plan_import
from tests.facility.fleet import R01, domains, fill, join, open_fleet
from tests.secure import refusal


async def imported(client, *active):
    """Imports the feeds p1 and p2 of r01, and returns the domains that have budgets."""
    feeds = [
        Feed(2, "fra", "East", name, "", "r01", "active" if on else "offline", name == "p2", 2100 * on)
        for name, on in (("p1", "p1" in active), ("p2", "p2" in active))
    ]
    plan = plan_import(feeds, (await domains(client)).values())
    await client.apply_budgets(plan.budgets, supplies=plan.supplies, exact_names=True)
    return {name: each for name, each in (await domains(client)).items() if each.HasField("budget")}


async def test_a_brief_hold_does_not_end_an_open_ended_drain(tmp_path):
    async with open_fleet(tmp_path) as (site, client):
        await join(client, "n", R01)
        drain = (await client.hold_domain("rack:r01", drain=True, reason="new PDU")).hold
        await client.hold_domain("rack:r01", end=datetime.now(UTC) + timedelta(seconds=30))
        site.clock.seconds += 60
        assert await fill(client) == 0
        await client.unhold_domain("rack:r01", hold_id=drain.id)
        assert await fill(client) == 8


async def test_a_rack_whose_feeds_are_all_offline_in_netbox_takes_no_work_and_loses_no_job(tmp_path):
    async with open_fleet(tmp_path) as (_, client):
        await join(client, "n", R01)
        await imported(client, "p1", "p2")
        running = (await client.allocate(job("running"))).allocation
        assert {each.limit_watts for each in (await imported(client)).values()} == {1}
        assert (
            "NetBox has feed p1 as offline"
            in (await refusal(client.allocate(job("cpu", gpus=0, cpu_milli=1000, selector="rack=r01")))).message
        )
        assert (await client.get_allocation(running)).state == ALLOCATION_STATE_ACTIVE

        assert (await imported(client, "p1"))["pdu:fra/p2"].outage.imported
        assert await fill(client) == 2
        await client.mark_feed("p2", down=True, reason="by hand")
        await client.hold_domain("rack:r01")
        again = await imported(client, "p1", "p2")
        assert (again["pdu:fra/p2"].outage.reason, len(again["rack:fra/r01"].holds)) == ("by hand", 1)


@pytest.mark.parametrize("when_over", [OVER_BUDGET_ACTION_CAP, OVER_BUDGET_ACTION_EVICT])
async def test_a_budget_that_sheds_load_keeps_its_cap_when_netbox_has_its_feeds_offline(tmp_path, when_over):
    async with open_fleet(tmp_path) as (_, client):
        await join(client, "n", R01)
        await imported(client, "p1", "p2")
        await client.apply_budgets([Budget(domain=name, when_over=when_over) for name in ("rack:r01", "pdu:p1")])
        running = (await client.allocate(job("running", preemptible=True))).allocation
        after = await imported(client)
        limits = {name: each.limit_watts for name, each in after.items()}
        assert limits == {"rack:fra/r01": 2100, "pdu:fra/p1": 2100, "pdu:fra/p2": 1}
        assert not after["rack:fra/r01"].use.HasField("alarm")
        assert await fill(client) == 0
        assert (await client.get_allocation(running)).state == ALLOCATION_STATE_ACTIVE
        await imported(client, "p1", "p2")
        assert await fill(client) == 2
