"""Random months of jobs, prices, faults and crashes. Costs must add up to the last digit, and be the right ones."""

import random
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

import pytest

from rackwise import FailedPreconditionError, NotFoundError, RefusedError, UnavailableError
from rackwise.v1 import device_pb2
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise.v1.usage_pb2 import USAGE_KIND_RESERVATION
from tests.scheduler.billing.calls import (
    APRIL,
    DAY,
    FEBRUARY,
    HOUR,
    MARCH,
    close_months,
    cost_of,
    go_to,
    now,
    price,
    set_prices,
    spent,
    upkeep,
)
from tests.scheduler.building import read
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import reserve, set_tenant, skip, take
from tests.scheduler.tenancy.test_metering import lines, totals

BEGIN = MARCH - 2 * DAY
TENANTS = ("acme", "bolt")
KINDS = ("unspecified", "whole", "share", "preemptible", "reserved", "energy")
FIELDS = ("cost", "gpu_cost", "energy_cost", "gpu_milli_ms", "unpriced_gpu_milli_ms", "gpu_mib_seconds")


class History:
    """Drives the rig, and keeps its own record of the prices that were accepted."""

    def __init__(self, rig, seed):
        self.rig, self.chance, self.prices, self.held = rig, random.Random(seed), {}, []
        self.done = Counter()

    async def step(self):
        acts = [self.start] * 4 + [self.reprice] * 3 + [self.stop, self.measure] * 2
        act = self.chance.choice([*acts, self.unprice, self.reserve, self.fault, self.crash, self.fill_disk, self.tidy])
        with suppress(RefusedError, FailedPreconditionError, NotFoundError):
            await act()
            self.done[act.__name__] += 1
        await skip(self.rig, 1 + self.chance.randrange(4 * HOUR * 1000) / 1000)

    async def start(self):
        chance = self.chance
        size = chance.choice([{"gpus": 1}, {"gpus": 2}, {"compute_milli": chance.randint(1, 700)}])
        terms = {"tenant": chance.choice(TENANTS), "preemptible": chance.random() < 0.3}
        await self.rig.scheduler.spending.count()
        self.held.append(await take(self.rig, f"j{now(self.rig)}", **size, **terms))

    async def stop(self):
        if self.held:
            await self.rig.release(self.held.pop(self.chance.randrange(len(self.held))))

    async def reprice(self):
        chance = self.chance
        amount = "none" if chance.random() < 0.1 else str(Decimal(chance.randrange(5_000_000)) / 10**6)
        kind, start = chance.choice(KINDS), now(self.rig) + chance.randint(-DAY, DAY // 4)
        await set_prices(self.rig, price(amount, kind, start))
        self.prices[kind, start] = amount

    async def unprice(self):
        if self.prices:
            kind, start = self.chance.choice(sorted(self.prices))
            await set_prices(self.rig, removed_prices=[price("", kind, start)])
            del self.prices[kind, start]

    async def reserve(self):
        await self.rig.scheduler.spending.count()
        await reserve(self.rig, f"r{now(self.rig)}", 2, 60, self.chance.randint(HOUR, DAY), self.chance.choice(TENANTS))

    async def measure(self):
        for _ in range(3):
            self.rig.clock.advance(37.123)
            for index in range(16):
                read(self.rig, "GPU", f"n-{index}", self.chance.randint(80, 700))
            self.rig.scheduler.books.energy.sample()

    async def fault(self):
        host = node("n", 16, labels={"site": self.chance.choice(["fra", "ams"])})
        for device in self.chance.sample(list(host.devices), 3):
            device.health = device_pb2.HEALTH_QUARANTINED
        self.rig.publish(host)

    async def crash(self):
        """What is only in memory is lost, such as the last readings."""
        await self.measure()
        await self.rig.restart()

    async def fill_disk(self):
        self.rig.break_disk()
        with pytest.raises(UnavailableError):
            await set_prices(self.rig, price("999", "whole"))
        await (self.rig.restart() if self.chance.random() < 0.5 else self.mend_disk())

    async def mend_disk(self):
        self.rig.mend_disk()
        await set_prices(self.rig, price("7", pool="elsewhere", start=APRIL + now(self.rig) % DAY))

    async def tidy(self):
        await upkeep(self.rig)
        await self.rig.scheduler.spending.count()

    def rate(self, kinds, seconds):
        for kind in kinds:
            begun = [(start, amount) for (of, start), amount in self.prices.items() if of == kind and start <= seconds]
            if begun and max(begun)[1] != "none":
                return Fraction(max(begun)[1])
        return None


def kinds_of(account):
    held = "whole" if account.sharing_mode == SHARING_MODE_EXCLUSIVE else "share"
    first = ["reserved"] if account.kind == USAGE_KIND_RESERVATION else ["preemptible"] * account.preemptible
    return [*first, held, "unspecified"]


def by_account(entries):
    sums = Counter()
    for each in entries:
        for field in FIELDS:
            sums[each.account.SerializeToString(), field] += Decimal(getattr(each.amount, field) or 0)
    return {key: value for key, value in sums.items() if value}


async def totals_between(rig, cuts):
    return [each for span in pairwise(cuts) for each in (await totals(rig, *span)).totals]


async def check_against_fractions(history, end):
    """Between two changes of prices, a line's cost is its use times its price, to within a millionth."""
    cuts = sorted({BEGIN, end, *(start for _, start in history.prices if BEGIN < start < end)})
    for span in pairwise(cuts):
        for line in await lines(history.rig, *span):
            amount, rate = line.amount, history.rate(kinds_of(line.account), span[0])
            exact = (rate or 0) * amount.gpu_milli_ms / 3_600_000_000
            assert abs(Fraction(amount.gpu_cost or 0) - exact) <= Fraction(1, 10**6)
            assert amount.unpriced_gpu_milli_ms == (amount.gpu_milli_ms if rate is None else 0)
            millijoules = amount.measured_millijoules + amount.estimated_millijoules
            exact = Fraction(history.rate(["energy"], span[0]) or 0) * millijoules / 3_600_000_000
            assert abs(Fraction(amount.energy_cost or 0) - exact) <= Fraction(1, 10**6)


@pytest.mark.parametrize("seed", range(4))
async def test_costs_of_adjoining_periods_add_up_exactly_across_price_changes_and_crashes(rig, seed):
    history = History(rig, seed)
    rig.publish(node("n", 16))
    for tenant in TENANTS:
        await set_tenant(rig, tenant, monthly_spending_limit="1000000")
    await go_to(rig, BEGIN)
    while now(rig) < MARCH:
        await history.step()
    await history.crash()
    await close_months(rig)
    february = await totals(rig, FEBRUARY, MARCH)
    assert february.closed
    while now(rig) < MARCH + 2 * DAY:
        await history.step()
    await history.crash()

    end = (now(rig) // HOUR + 1) * HOUR
    await go_to(rig, end + 1)
    whole = await totals(rig, BEGIN, end)
    cuts = [BEGIN, *sorted(history.chance.randrange(BEGIN * 1000, end * 1000) / 1000 for _ in range(6)), end]
    parts = [line for span in pairwise(cuts) for line in await lines(rig, *span, page_size=5)]
    assert by_account(parts) == by_account(await totals_between(rig, cuts)) == by_account(whole.totals)
    assert cost_of(parts) == Decimal(whole.sum.cost) > 0
    assert (history.done["reprice"] > 3, history.done["start"] > 3, whole.sum.measured_millijoules > 0) == (True,) * 3
    await check_against_fractions(history, end)
    await rig.scheduler.spending.count()
    for tenant in TENANTS:
        assert Decimal(await spent(rig, tenant)) == cost_of((await totals(rig, MARCH, tenant=tenant)).totals)

    while history.held:
        await history.stop()
    await skip(rig, 91 * DAY)
    await upkeep(rig)
    await rig.restart()
    assert {line.account.kind for line in await lines(rig, BEGIN, end)} <= {USAGE_KIND_RESERVATION}
    assert by_account(await totals_between(rig, cuts)) == by_account(whole.totals)
    assert (await totals(rig, FEBRUARY, MARCH)).totals == february.totals
