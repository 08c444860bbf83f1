"""Time in which the hardware was of no use is shown apart, and is not billed."""

import random
from itertools import pairwise

import pytest

from rackwise.v1 import device_pb2, inventory_pb2
from tests.scheduler.building import read
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import HOUR, free, reserve, skip, take
from tests.scheduler.tenancy.test_metering import DAY, lines, start, totals  # noqa: F401

SILENT = {"state": inventory_pb2.NODE_STATE_SILENT}


async def becomes(rig, host, seconds):
    rig.publish(host)
    rig.scheduler.controllers.tick()
    await skip(rig, seconds)


def with_card(**fields):
    host = node("n", 8)
    host.devices[0].MergeFrom(device_pb2.Device(**fields))
    return host


def hours(amount):
    return amount.gpu_hours, amount.reserved_gpu_hours, amount.unavailable_gpu_hours


async def test_a_host_that_dies_under_a_job_is_not_billed_across_restarts_and_the_retention(rig, start):  # noqa: F811
    await take(rig, "j", 2)
    await skip(rig, HOUR)
    await becomes(rig, node("n", 8, **SILENT), HOUR)
    await rig.restart()
    await becomes(rig, node("n", 8, state=inventory_pb2.NODE_STATE_RETIRED), HOUR)
    await becomes(rig, node("n", 8), HOUR)
    await free(rig, "j")
    (line,) = await lines(rig, start)
    assert (hours(line.amount), line.amount.watt_hours) == ((4, 0, 4), 2800)
    await skip(rig, 91 * DAY)
    await rig.scheduler.books.fold_old()
    assert (await lines(rig, start), (await totals(rig, start)).totals[0].amount) == ([], line.amount)


@pytest.mark.parametrize(
    ("trouble", "unavailable"),
    [
        ({"health": device_pb2.HEALTH_QUARANTINED}, 1),
        ({"state": device_pb2.DEVICE_STATE_MISSING}, 1),
        ({"health": device_pb2.HEALTH_UNHEALTHY}, 0),
    ],
)
async def test_only_the_card_that_failed_is_not_billed(rig, start, trouble, unavailable):  # noqa: F811
    await take(rig, "j", 8)
    await becomes(rig, with_card(**trouble), HOUR)
    assert hours((await lines(rig, start))[0].amount) == (8 - unavailable, 0, unavailable)


async def test_a_reserved_card_that_is_lost_is_billed_to_nobody(rig, start):  # noqa: F811
    await reserve(rig, "r", 8, 0, 2 * HOUR)
    await take(rig, "j", 8, tenant="acme")
    await skip(rig, HOUR)
    await becomes(rig, with_card(health=device_pb2.HEALTH_QUARANTINED), 6)
    await rig.pass_time(6)
    await skip(rig, HOUR - 12)
    used, reserved = (hours(line.amount) for line in await lines(rig, start))
    assert used == (0, 15, 1)
    assert reserved == pytest.approx((15, 0, 1), abs=0.01)


async def test_a_draw_that_was_only_assumed_is_not_billed(rig, start):  # noqa: F811
    host = node("n", 8)
    for card in host.devices:
        card.ClearField("power_limit_watts")
    rig.publish(host)
    await take(rig, "j")
    await skip(rig, HOUR)
    (line,) = await lines(rig, start)
    assert (line.amount.gpu_hours, line.amount.watt_hours) == (1, 0)


@pytest.mark.parametrize("seed", range(3))
async def test_periods_that_meet_add_up_and_none_is_negative(rig, start, seed):  # noqa: F811
    chance, fields = random.Random(seed), ("gpu_milli_ms", "unavailable_gpu_milli_ms", "estimated_millijoules")
    await take(rig, "j", 8)
    for _ in range(20):
        host = chance.choice([node("n", 8), node("n", 8, **SILENT), with_card(health=device_pb2.HEALTH_QUARANTINED)])
        await becomes(rig, host, chance.randrange(2, 900))
        for index in range(8):
            read(rig, "GPU", f"n-{index}", 300)
        rig.scheduler.books.energy.sample()
    end = rig.clock.now_ns() // 10**9
    cuts = sorted({start, end, *(chance.randrange(start, end) for _ in range(15))})
    parts = [(await lines(rig, *period))[0].amount for period in pairwise(cuts)]
    (whole,) = await lines(rig, start, end)
    assert whole.amount.gpu_milli_ms + whole.amount.unavailable_gpu_milli_ms == 8000 * (end - start) * 1000
    for field in fields:
        assert sum(getattr(part, field) for part in parts) == getattr(whole.amount, field) > 0
    assert min(part.gpu_milli_ms for part in parts) >= 0
    # Whole milliseconds of readings are spread, so the estimate beside them can be out by one.
    assert min(part.estimated_millijoules for part in parts) >= -8 * 700
