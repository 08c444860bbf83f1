"""Short ways to set prices on the rig, and to move it through the months."""

from datetime import UTC, datetime
from decimal import Decimal

from rackwise import Price
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1.price_pb2 import ApplyPricesRequest, ListPricesRequest
from rackwise.v1.tenant_pb2 import ListTenantsRequest
from rackwise_scheduler.metering.closing import CLOSING_SECONDS
from tests.scheduler.tenancy.calls import skip

JANUARY, FEBRUARY, MARCH, APRIL = (int(datetime(2027, month, 1, tzinfo=UTC).timestamp()) for month in (1, 2, 3, 4))
HOUR, DAY = 3600, 86_400


def now(rig):
    return rig.clock.now_ns() // 10**9


async def go_to(rig, seconds):
    await skip(rig, seconds - rig.clock.now_ns() / 10**9)


def price(amount="", kind="unspecified", start=None, **scope):
    start_time = None if start is None else timestamp(start * 10**9)
    return Price(amount=amount, kind=f"PRICE_KIND_{kind.upper()}", start_time=start_time, **scope)


async def set_prices(rig, *prices, currency="EUR", **more):
    return await rig.call(ApplyPricesRequest(prices=prices, currency=currency, **more))


async def listed(rig, **filters):
    found = (await rig.call(ListPricesRequest(**filters))).prices
    return [(each.price.model or each.price.pool, each.price.amount, each.price.start_time.seconds) for each in found]


async def upkeep(rig):
    """What metering does each minute."""
    books = rig.scheduler.books
    if await books.try_to_save():
        await books.try_to_close()
        await books.fold_old()


async def close_months(rig):
    await skip(rig, CLOSING_SECONDS)
    await upkeep(rig)


async def spent(rig, tenant="acme"):
    return (await rig.call(ListTenantsRequest(tenant=tenant))).tenants[0].spent_this_month


def cost_of(entries):
    return sum(Decimal(each.amount.cost or 0) for each in entries)
