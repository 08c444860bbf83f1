import sqlite3
from contextlib import closing

import pytest

from rackwise import FailedPreconditionError, UnavailableError
from rackwise.v1 import device_pb2
from rackwise.v1.reservation_pb2 import CancelReservationRequest
from rackwise.v1.scheduler_pb2 import RenewRequest
from rackwise.v1.usage_pb2 import UsageDay
from tests.scheduler.billing.calls import (
    APRIL,
    DAY,
    FEBRUARY,
    HOUR,
    JANUARY,
    MARCH,
    close_months,
    go_to,
    price,
    set_prices,
    upkeep,
)
from tests.scheduler.building import read
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import free, reserve, set_tenant, skip, take
from tests.scheduler.tenancy.test_metering import lines, measure, totals
from tests.scheduler.test_restores import report, restore


async def february(rig):
    return await totals(rig, FEBRUARY, MARCH), await lines(rig, FEBRUARY, MARCH)


async def test_no_price_reaches_back_into_a_month_that_is_over(rig):
    first = price("2", start=JANUARY)
    await set_prices(rig, first)
    await take(rig, "j")
    await set_prices(rig, price("3", start=JANUARY), currency="USD")  # Nothing was used before this month.
    await set_prices(rig, first)
    await go_to(rig, MARCH + 1)
    for change in (
        {"prices": [price("3", start=JANUARY)]},
        {"prices": [price("1", model="H100", start=MARCH - 1)]},
        {"prices": [price("none", start=FEBRUARY)]},
        {"removed_prices": [first]},
        {"currency": "USD"},
    ):
        with pytest.raises(FailedPreconditionError, match="2027-02 and before are closed") as caught:
            await set_prices(rig, *change.pop("prices", ()), **change)
        assert caught.value.reason == "MONTH_CLOSED"
    await set_prices(rig, first, price("5", start=MARCH))
    await set_prices(rig, prune=True)
    assert (await totals(rig, FEBRUARY, MARCH)).sum.cost == "1344.00"


async def test_a_month_closes_a_while_after_its_end_and_after_a_start(rig):
    async def why_open():
        await upkeep(rig)
        answer = await totals(rig, FEBRUARY, MARCH)
        assert answer.closed != bool(answer.why_open)
        return answer.why_open

    await go_to(rig, MARCH - 1)
    assert await why_open() == "2027-02 is not over"
    await skip(rig, 600)
    assert "closes 15 minutes after" in await why_open()
    await rig.restart()
    await skip(rig, 600)
    assert "closes 15 minutes after" in await why_open()
    await skip(rig, 300)
    assert await why_open() == ""
    await rig.restart()
    assert await why_open() == ""
    assert not (await totals(rig, FEBRUARY)).closed


async def test_a_closed_month_outlasts_relabelling_renaming_a_restore_and_the_retention(rig):
    await set_prices(rig, price("2.123457"), price("0.31", "energy"))
    held = await take(rig, "j", 2)
    await reserve(rig, "r", 2, DAY, 40 * DAY)
    await go_to(rig, MARCH - 600)
    await measure(rig, 1200, 333)
    await close_months(rig)
    closed = await february(rig)
    assert (closed[0].closed, {line.account.site for line in closed[1]}) == (True, {"fra"})
    moved = node("n", 8, labels={"site": "ams"}, former_names=["n"])
    moved.name = "renamed"
    rig.publish(node("n", 8), removed=True)
    rig.publish(moved)
    await skip(rig, HOUR)
    assert (await rig.get(held)).shards[0].node == "renamed"
    await restore(rig)
    assert await february(rig) == closed
    await free(rig, "j")
    await skip(rig, 91 * DAY)
    await upkeep(rig)
    after, kept = await february(rig)
    assert (after.totals, after.sum, kept) == (closed[0].totals, closed[0].sum, closed[1][1:])


async def test_nothing_is_metered_in_a_closed_month_when_the_clock_is_set_back_into_it(rig):
    await set_prices(rig, price("2"), price("0.30", "energy"))
    await set_tenant(rig, "limited", monthly_spending_limit="10")
    await set_tenant(rig)
    for name in ("stops", "fails"):
        await take(rig, name, uuids=["n-0" if name == "stops" else "n-1"])
    first, second = [(await reserve(rig, name, 1, 0, 40 * DAY)).device_uuids[0] for name in ("cancelled", "loses")]
    await take(rig, "on reserved", tenant="acme", uuids=[second])
    await go_to(rig, MARCH)
    await close_months(rig)
    closed = await february(rig)
    rig.clock.wall_offset_ns -= 5 * DAY * 10**9
    await rig.restart()
    await measure(rig, 600, 50)
    await free(rig, "stops")
    await take(rig, "begins")
    await take(rig, "begins and ends")
    await rig.call(CancelReservationRequest(tenant="acme", id="cancelled"))
    host = node("n", 8, labels={"site": "fra"})
    for device in host.devices:
        if device.uuid in ("n-1", first, second):
            device.health = device_pb2.HEALTH_QUARANTINED
    rig.publish(host)
    await skip(rig, HOUR)
    await free(rig, "begins and ends")
    await free(rig, "on reserved", tenant="acme")
    await skip(rig, HOUR)
    with pytest.raises(FailedPreconditionError, match="clock is wrong"):
        await reserve(rig, "new", 1, 0, DAY)
    with pytest.raises(FailedPreconditionError):
        await set_prices(rig, price("9"))
    with pytest.raises(UnavailableError, match="clock shows a month that is closed"):
        await take(rig, "j", tenant="limited")
    assert await february(rig) == closed
    await go_to(rig, MARCH + HOUR)
    assert await february(rig) == closed
    assert {line.job_id: line.amount.gpu_hours for line in await lines(rig, MARCH, APRIL)}["begins"] == 1


async def test_a_month_stays_open_for_readings_that_are_not_stored(rig):
    await take(rig, "j", 2)
    await go_to(rig, MARCH - 60)
    await upkeep(rig)
    await measure(rig, 60, 100)
    for index in range(2):
        read(rig, "GPU", f"n-{index}", 100, silent=True)
    rig.break_disk()
    await close_months(rig)
    rig.mend_disk()
    await rig.scheduler.books.try_to_close()
    assert rig.scheduler.state.billing.closed_until_ms == FEBRUARY * 1000
    await upkeep(rig)
    answer = await totals(rig, FEBRUARY, MARCH)
    assert (answer.closed, answer.sum.measured_millijoules > 0) == (True, True)


async def test_a_month_stays_open_while_a_job_from_a_backup_is_unconfirmed(rig):
    await set_prices(rig, price("1"))
    held = await take(rig, "j", lease=10**7)
    await go_to(rig, MARCH - DAY)
    await restore(rig)
    await report(rig, final=True)
    await rig.scheduler.restores.run()
    await go_to(rig, MARCH)
    await close_months(rig)
    assert "came back with a backup" in (await totals(rig, FEBRUARY, MARCH)).why_open
    await rig.call(RenewRequest(allocation_id=held.id))
    await upkeep(rig)
    answer = await totals(rig, FEBRUARY, MARCH)
    assert (answer.closed, answer.sum.cost) == (True, "672.00")


async def test_a_period_that_a_restore_has_cut_into_says_so_for_good(rig):
    await go_to(rig, MARCH - DAY)
    await restore(rig)
    await rig.restart()
    await report(rig, final=True)
    await rig.scheduler.restores.run()
    await go_to(rig, MARCH)
    await close_months(rig)
    await rig.restart()
    answer = await totals(rig, FEBRUARY, MARCH)
    spans = [(each.backup_time.seconds, each.restore_time.seconds) for each in answer.gaps]
    assert (answer.closed, spans) == (True, [(MARCH - DAY + 1, MARCH - DAY + 2)])
    assert [len((await totals(rig, *period)).gaps) for period in ((FEBRUARY, MARCH - DAY), (MARCH, APRIL))] == [0, 0]


async def test_a_price_that_a_restore_has_lost_can_be_set_again_until_its_month_closes(rig):
    await set_prices(rig, price("1"))
    held = await take(rig, "j", lease=10**7)
    await go_to(rig, APRIL - 2)
    await restore(rig)
    await rig.call(RenewRequest(allocation_id=held.id))
    await report(rig, final=True)
    await rig.scheduler.restores.run()
    await set_prices(rig, price("2", start=APRIL - DAY))
    with pytest.raises(FailedPreconditionError, match="2027-02 and before are closed"):
        await set_prices(rig, price("2", start=MARCH - 1))
    await close_months(rig)
    with pytest.raises(FailedPreconditionError, match="2027-03 and before are closed"):
        await set_prices(rig, price("3", start=APRIL - DAY))
    assert (await totals(rig, MARCH, APRIL)).sum.cost == "768.00"


async def test_totals_that_were_folded_before_there_were_prices_are_unpriced(rig, tmp_path):
    whose = {"kind": "USAGE_KIND_ALLOCATION", "tenant": "acme", "pool": "default", "model": "H100"}
    hour = {"gpu_milli_ms": 7_200_001_000, "reserved_gpu_milli_ms": 1000, "estimated_millijoules": 7}
    key = f'{JANUARY // DAY:06d}[1, "acme", "", "default", "H100", false]'
    with closing(sqlite3.connect(tmp_path / "scheduler.db", isolation_level=None)) as database:
        body = UsageDay(account=whose, hours={3: hour}).SerializeToString()
        database.execute("INSERT INTO usage_days VALUES (?, ?)", (key, body))
    with pytest.raises(FailedPreconditionError):
        await set_prices(rig, price("1", start=JANUARY))
    await set_prices(rig, price("1"))
    found = (await totals(rig, JANUARY)).sum
    assert (found.gpu_hours, found.unpriced_gpu_hours, found.cost, found.unpriced_millijoules) == (2, 2, "", 7)
    cut = (await totals(rig, JANUARY + 3 * HOUR + 0.007)).sum
    assert (cut.unpriced_gpu_milli_ms, cut.cost) == (cut.gpu_milli_ms, "")
