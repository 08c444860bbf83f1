"""What counts in a budget where nobody has given a figure: a host's own draw, and cards of unknown draw."""

import csv

import pytest

from rackwise import Budget, Quota, Tenant, job
from rackwise.v1.device_pb2 import Device
from rackwise.v1.inventory_pb2 import HOST_DRAW_BASIS_GIVEN
from rackwise_cli.text.domain_text import print_domains
from rackwise_inventory.host_draw import estimate_watts
from tests.facility.fleet import R01, domains, fill, join, open_fleet
from tests.public_data import public_data


def cards(count, watts, **fields):
    return [Device(power_limit_watts=watts, **fields)] * count


async def test_a_real_host_without_idle_watts_is_booked_with_an_estimate_and_facility_says_so(tmp_path, capsys):
    async def rack_after(**fields):
        await join(client, "n", R01, watts=400, **{"simulated": False} | fields)
        return (await domains(client))["rack:fra/r01"]

    async with open_fleet(tmp_path) as (_, client):
        await rack_after()
        assert await fill(client) == 8
        rack = await rack_after()
        assert 5418 <= rack.used_watts < 5600
        print_domains([rack])
        assert "is an estimate of 1 host's own draw" in capsys.readouterr().out
        assert (await rack_after(gpus=0)).used_watts == rack.used_watts
        for fields, watts in (
            ({"idle_watts": 900}, 4100),
            ({"idle_watts_basis": HOST_DRAW_BASIS_GIVEN}, 3200),
            ({"simulated": True}, 3200),
        ):
            rack = await rack_after(**fields)
            assert (rack.used_watts, rack.estimated_hosts) == (watts, 0)


def test_the_estimate_covers_the_measured_servers():
    with public_data("traces/acme_power_quantiles.csv").open() as file:
        p99 = next(row for row in csv.DictReader(file) if float(row["percentile"]) >= 99)
    for processors in (2, 128):
        assert estimate_watts(processors, cards(8, 400)) + 8 * 400 >= float(p99["seren_gpu_server_w"])
    assert estimate_watts(128, []) >= float(p99["seren_cpu_server_w"])


@pytest.mark.parametrize(
    ("processors", "devices", "least", "most"),
    [
        (32, cards(1, 450), 200, 400),
        (8, [], 100, 200),
        (96, cards(8, 70), 500, 800),
        (8, cards(64, None, kind="fpga"), 100, 200),
        (128, cards(8, None), 2218, 7000),
    ],
)
def test_the_estimate_suits_the_kind_of_host(processors, devices, least, most):
    assert least <= estimate_watts(processors, devices) <= most


@pytest.mark.parametrize(
    ("settings", "granted"), [({}, 0), ({"default_gpu_watts": 50}, 2), ({"default_gpu_watts": 0}, 8)]
)
async def test_cards_of_unknown_draw_pass_a_cap_or_a_quota_only_if_the_operator_says_so(tmp_path, settings, granted):
    async with open_fleet(tmp_path, **settings) as (_, client):
        await join(client, "capped", R01, watts=None)
        await client.apply_budgets([Budget(domain="rack:r01", cap_watts=100)])
        assert await fill(client) == granted
        await join(client, "free", watts=None)
        await client.apply_tenants([Tenant(name="lab", quota=Quota(watts=100))])
        assert await fill(client, tenant="lab") == granted


async def test_a_retired_host_counts_until_its_last_job_has_gone(tmp_path):
    async with open_fleet(tmp_path) as (_, client):
        await join(client, "n", R01, idle_watts=2000)
        await join(client, "other", R01, gpus=0)
        grant = await client.allocate(job("train"))
        await client.retire_node("n")
        assert (await domains(client))["rack:fra/r01"].used_watts == 2700
        await grant.release()
        assert (await domains(client))["rack:fra/r01"].used_watts == 0
