import random
from itertools import pairwise

import pytest

from rackwise import InvalidArgumentError, NotFoundError
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1 import device_pb2, reservation_pb2, usage_pb2
from tests.scheduler.building import read
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import HOUR, claim, find, free, of_model, queue, reserve, reset, skip, take

DAY = 24 * HOUR


@pytest.fixture
def start(rig):
    """A whole hour, which is now."""
    rig.clock.advance(-(rig.clock.now_ns() // 10**9) % HOUR)
    rig.hear_from_peers()
    return rig.clock.now_ns() // 10**9


def period(start, end=None, **more):
    return {"start_time": timestamp(round(start * 10**9)), "end_time": end and timestamp(round(end * 10**9)), **more}


async def lines(rig, *times, page_size=0, **more):
    request, found = usage_pb2.ListUsageRequest(filter=period(*times, **more), page_size=page_size), []
    while True:
        page = await rig.call(request)
        found, request.page_token = [*found, *page.lines], page.next_page_token
        if not page.next_page_token:
            return found


async def totals(rig, *times, **more):
    return await rig.call(usage_pb2.GetUsageTotalsRequest(filter=period(*times, **more)))


async def measure(rig, seconds, watts, cards=2):
    for _ in range(seconds // 60):
        rig.clock.advance(60)
        for index in range(cards):
            read(rig, "GPU", f"n-{index}", watts)
        rig.scheduler.books.energy.sample()


async def test_a_line_is_cut_at_the_periods_bounds_and_never_changes(rig, start):
    held = await take(rig, "train", 2, tenant="acme", user="ana")
    await take(rig, "share", compute_milli=250)
    await queue(rig, "never ran", 8)
    await skip(rig, 3 * HOUR)
    whole, share = before = await lines(rig, start + HOUR, start + 2.5 * HOUR)
    assert (whole.id, whole.job_id, whole.gpu_milli) == (held.id, "train", 2000)
    assert (whole.account.tenant, whole.account.user, whole.account.pool) == ("acme", "ana", "default")
    assert (whole.start_time.seconds, whole.end_time.seconds) == (start + HOUR, start + 2.5 * HOUR)
    assert (whole.amount.gpu_hours, whole.amount.watt_hours) == (3, 2100)
    assert (share.amount.gpu_hours, share.amount.watt_hours) == (0.375, 262.5)
    assert whole.amount.energy_basis == usage_pb2.ENERGY_BASIS_ESTIMATED
    await free(rig, "never ran", "share")
    await rig.restart()
    assert await lines(rig, start + HOUR, start + 2.5 * HOUR) == before
    assert await lines(rig, start + HOUR, start + 2.5 * HOUR, tenant="acme") == [whole]


async def test_metering_stops_with_the_job_and_not_with_its_nodes_reset(rig, start):
    held = await take(rig, "j")
    await claim(rig, held)
    await skip(rig, HOUR)
    await free(rig, "j")
    await skip(rig, HOUR)
    await reset(rig, held)
    assert (await lines(rig, start))[0].amount.gpu_hours == 1


async def test_energy_is_measured_while_there_are_readings_and_estimated_when_not(rig, start):
    await take(rig, "j", 2)
    await measure(rig, HOUR, 300)
    await measure(rig, HOUR, 100)
    (line,) = await lines(rig, start)
    assert (line.amount.watt_hours, line.amount.energy_basis) == (800, usage_pb2.ENERGY_BASIS_MEASURED)
    read(rig, "GPU", "n-0", 100, silent=True)
    await rig.restart()
    await skip(rig, HOUR)
    assert (await lines(rig, start + HOUR, start + 2 * HOUR))[0].amount.watt_hours == 200
    (line,) = await lines(rig, start)
    assert (line.amount.watt_hours, line.amount.energy_basis) == (2200, usage_pb2.ENERGY_BASIS_MIXED)


async def test_readings_that_could_not_be_saved_are_saved_later(rig, start):
    await take(rig, "j", 2)
    await measure(rig, HOUR, 300)
    rig.break_disk()
    assert not await rig.scheduler.books.try_to_save()
    rig.mend_disk()
    assert (await lines(rig, start))[0].amount.watt_hours == 600


async def test_a_reservation_has_a_line_and_its_use_is_marked(rig, start):
    await reserve(rig, "r", 4, HOUR, 5 * HOUR)
    await reserve(rig, "never-began", 1, 9 * HOUR, 10 * HOUR)
    await skip(rig, 2 * HOUR)
    await take(rig, "j", 6, tenant="acme")
    await skip(rig, HOUR)
    for name in ("r", "never-began"):
        await rig.call(reservation_pb2.CancelReservationRequest(tenant="acme", id=name))
    await skip(rig, 9 * HOUR)
    used, reserved = await lines(rig, start, page_size=1)
    assert (used.amount.gpu_hours, used.amount.reserved_gpu_hours) == (56, 4)
    assert (reserved.id, reserved.account.kind, reserved.amount.gpu_hours) == ("r", usage_pb2.USAGE_KIND_RESERVATION, 8)


async def test_a_job_on_two_models_has_a_line_for_each(rig, start):
    rig.publish(of_model("small", 1, "L4", watts=72))
    await take(rig, "j", nodes=2)
    await skip(rig, HOUR)
    assert [(line.account.model[-4:], line.amount.watt_hours) for line in await lines(rig, start)] == [
        ("L4", 72),
        ("HBM3", 700),
    ]


async def test_periods_add_up_exactly_and_totals_outlive_their_lines(rig, start):
    chance = random.Random(6)
    await take(rig, "measured", 2)
    for index in range(25):
        await take(rig, f"j{index}", compute_milli=chance.randint(1, 200), tenant=chance.choice("ab"))
        await measure(rig, 60 * chance.randint(0, 20), chance.randint(90, 700))
        rig.clock.advance(chance.uniform(0, 5000))
        rig.hear_from_peers()
    for each in list(rig.scheduler.state.allocations.latest.values()):
        await rig.release(each)
    await take(rig, "still runs")
    await skip(rig, 91 * DAY)

    def exact(amounts):
        fields = ("gpu_milli_ms", "measured_millijoules", "estimated_millijoules")
        return [sum(getattr(each.amount, field) for each in amounts) for field in fields]

    end = start + 2 * DAY
    cuts = [start, *sorted(chance.uniform(start, start + DAY) for _ in range(6)), end]
    whole, one_hour = await totals(rig, start, end), await totals(rig, start + 5 * HOUR, start + 6 * HOUR)
    assert exact([line for span in pairwise(cuts) for line in await lines(rig, *span, page_size=7)]) == exact(
        whole.totals
    )
    assert all(exact(whole.totals))
    await rig.scheduler.books.fold_old()
    await rig.restart()
    assert [line.job_id for line in await lines(rig, start, end)] == ["still runs"]
    assert (await totals(rig, start, end)).totals == whole.totals
    assert (await totals(rig, start + 5 * HOUR, start + 6 * HOUR)).totals == one_hour.totals
    assert exact([each for span in pairwise(cuts) for each in (await totals(rig, *span)).totals]) == exact(whole.totals)
    assert (await totals(rig, start, end, tenant="a")).without_lines.gpu_hours > 0
    with pytest.raises(NotFoundError):
        await find(rig, "measured")


@pytest.mark.parametrize("wrong", [{}, period(20, 10), {"start_time": {"seconds": -1}}, period(10, tenant="a b")])
async def test_a_wrong_period_is_refused(rig, wrong):
    with pytest.raises(InvalidArgumentError, match="filter"):
        await rig.call(usage_pb2.ListUsageRequest(filter=wrong))


async def test_reserved_hours_go_by_card_and_time_whenever_the_job_began(rig, start):
    await take(rig, "j", 8, tenant="acme")
    await reserve(rig, "first", 8, HOUR, 2 * HOUR)
    await reserve(rig, "second", 8, 2 * HOUR, 4 * HOUR)
    await skip(rig, 5 * HOUR)
    assert (await lines(rig, start))[0].amount.reserved_gpu_hours == 24


async def test_a_card_counts_as_reserved_only_from_when_it_replaced_another(rig, start):
    await reserve(rig, "r", 1, 0, 9 * HOUR)
    await take(rig, "j", 7, tenant="acme", uuids=[f"n-{index}" for index in range(1, 8)])
    (host := node("n", 8)).devices[0].health = device_pb2.HEALTH_QUARANTINED
    rig.clock.advance(HOUR - 0.5)
    rig.publish(host)
    await rig.pass_time(0.5)
    await skip(rig, 2 * HOUR)
    assert (await lines(rig, start))[0].amount.reserved_gpu_hours == 2
