import random

import pytest

from rackwise import FailedPreconditionError, InvalidArgumentError, NotFoundError, PermissionDeniedError, Pool
from rackwise.facts.money import parse_money
from rackwise.runtime.access.callers import Caller, Permission
from rackwise.v1.price_pb2 import ListPricesRequest
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest
from rackwise_scheduler.spec import price_list
from tests.scheduler.billing.calls import DAY, FEBRUARY, HOUR, JANUARY, MARCH, listed, now, price, set_prices
from tests.scheduler.building import read
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import make_tenants, of_model, reserve, set_pool, set_tenant, skip, take
from tests.scheduler.tenancy.test_metering import lines, totals
from tests.servicer_double import ServicerDouble


async def costs(rig):
    return {line.job_id or line.id: line.amount.cost for line in await lines(rig, FEBRUARY)}


async def test_each_kind_has_its_price_and_falls_back_on_a_wider_one(rig):
    await set_prices(rig, price("2.10", "whole"), price("3", "share"))
    await reserve(rig, "reserved", 2, 0, 9 * HOUR)
    await take(rig, "on reserved cards", 2, tenant="acme")
    await take(rig, "whole")
    await take(rig, "share", compute_milli=500)
    await take(rig, "spot", preemptible=True)
    await take(rig, "spot share", compute_milli=500, preemptible=True)
    await take(rig, "no GPUs", 0, cpu_milli=1000)
    await skip(rig, HOUR)
    same = {"whole": "2.10", "share": "1.50", "on reserved cards": "0.00", "no GPUs": "0.00"}
    assert await costs(rig) == same | {"spot": "2.10", "spot share": "1.50", "reserved": "4.20"}
    await set_prices(rig, price("0.70", "preemptible", FEBRUARY), price("1.75", "reserved", FEBRUARY))
    assert await costs(rig) == same | {"spot": "0.70", "spot share": "0.35", "reserved": "3.50"}


async def test_a_pool_outranks_a_model_and_a_longer_name_a_shorter_one_and_a_model_a_kind(rig):
    await take(rig, "j")
    await skip(rig, HOUR)
    rising = [{}, {"kind": "whole"}, {"model": "h100"}, {"model": "H100", "kind": "whole"}, {"model": "H100-80GB"}]
    rising += [{"pool": "default"}, {"pool": "default", "model": "H100"}]
    for amount, scope in enumerate(rising):
        await set_prices(rig, price(str(amount), start=FEBRUARY, **scope), price("99", model="H10", start=FEBRUARY))
        assert await costs(rig) == {"j": f"{amount}.00"}


def test_the_rates_over_time_are_those_of_the_winner_at_each_moment():
    chance, model = random.Random(3), "NVIDIA H100 80GB HBM3"
    for _ in range(60):
        scopes = ("", "a", "b"), ("", "H100", "h100 sxm", "L4"), ("unspecified", "whole", "preemptible", "energy")
        drawn = [(chance.choice(["none", "0", "1", "2"]), *map(chance.choice, scopes)) for _ in range(15)]
        given = [price(amount, kind, chance.randrange(9), pool=pool, model=name) for amount, pool, name, kind in drawn]
        prices = price_list.PriceList({price_list.key_of(each): each for each in given}.values())
        for time_ms in range(0, 10_000, 500):
            winner = prices.winner("a", model, price_list.PREEMPTIBLE_WHOLE, time_ms)
            rate = prices.rates("a", model, price_list.PREEMPTIBLE_WHOLE).at(time_ms)
            assert rate == (winner and parse_money(winner.amount))


async def test_use_without_a_price_is_unpriced_and_not_free(rig):
    rig.publish(of_model("cut", 1, "NVIDIA A10-4Q"))
    await take(rig, "late", models="H100")
    await take(rig, "never", models="A10-4Q")
    await skip(rig, HOUR)
    answer = await set_prices(rig, price("2", model="H100"), price("5", model="A10"))
    assert any("no price is in force for any use of NVIDIA A10-4Q in pool default" in each for each in answer.warnings)
    await skip(rig, HOUR)
    await set_prices(rig, price("0", model="H100"))
    await skip(rig, HOUR)
    await set_prices(rig, price("none", model="H100"))
    await skip(rig, HOUR)
    late, never = await lines(rig, FEBRUARY)
    assert (late.amount.cost, late.amount.unpriced_gpu_hours, late.gpu_hour_prices) == ("2.00", 2, ["2.00", "0.00"])
    assert (never.amount.cost, never.amount.unpriced_gpu_hours, never.amount.energy_cost) == ("", 4, "")
    assert (await lines(rig, FEBRUARY + 2 * HOUR, FEBRUARY + 3 * HOUR))[0].amount.cost == "0.00"
    whole = await totals(rig, FEBRUARY)
    assert (whole.sum.cost, whole.sum.unpriced_gpu_hours, whole.currency) == ("2.00", 6, "EUR")


async def test_a_total_names_only_the_prices_of_the_time_in_which_it_had_use(rig):
    await set_prices(rig, *(price(str(index), start=FEBRUARY + 600 * index) for index in range(4)))
    await skip(rig, 700)
    held = await take(rig, "j")
    await skip(rig, 700)
    await rig.release(held)
    await skip(rig, 91 * DAY)
    for _ in range(2):
        assert (await totals(rig, FEBRUARY)).totals[0].gpu_hour_prices == ["1.00", "2.00"]
        await rig.scheduler.books.fold_old()


async def test_a_job_at_two_sites_has_a_line_for_each_with_its_own_energy_and_memory(rig):
    rig.publish(node("m", 1, labels={"site": "ams/2"}))
    await set_prices(rig, price("2"), price("0.25", "energy"))
    held = await take(rig, "j", nodes=2)
    for _ in range(60):
        rig.clock.advance(60)
        for shard in held.shards:
            read(rig, "GPU", shard.devices[0].uuid, 100 if shard.node == "m" else 400)
        rig.scheduler.books.energy.sample()
    found = await lines(rig, FEBRUARY)
    assert [(each.account.site, each.amount.energy_cost, each.amount.cost) for each in found] == [
        ("ams/2", "0.025", "2.025"),
        ("fra", "0.10", "2.10"),
    ]
    assert {(each.memory_mib, each.amount.gpu_mib_seconds) for each in found} == {(80_000, 80_000 * HOUR)}


async def test_a_price_without_a_start_is_stored_once_and_pruning_leaves_the_past_alone(rig):
    await set_prices(rig, price("2.1", model="H100"), price("1", model="L4"), price("9", model="L4", start=MARCH))
    await skip(rig, DAY)
    assert not (await set_prices(rig, price("2.100", model="h100"))).differences
    for changes in (3, 0):
        assert len((await set_prices(rig, price("2.30", model="H100"), prune=True)).differences) == changes
    await rig.restart()
    assert await listed(rig) == [("H100", "2.30", now(rig))]
    assert await listed(rig, include_past=True) == [
        ("H100", "2.10", FEBRUARY),
        ("H100", "2.30", now(rig)),
        ("L4", "1.00", FEBRUARY),
        ("L4", "none", now(rig)),
    ]
    await skip(rig, DAY)
    await set_prices(rig, price("2.10", model="H100", start=FEBRUARY), prune=True)
    assert await listed(rig) == [("H100", "2.10", now(rig))]


@pytest.mark.parametrize(
    ("prices", "more", "complaint"),
    [
        *(([price(each)], {}, r"prices\[0\].amount") for each in ("", "-1", "1e3", "NaN", "2,10", "0.0000001", "٣")),
        ([price("1000000001")], {}, "must be from 0 to"),
        ([price("1", model=" - ")], {}, "names no model"),
        ([price("1", pool="a b")], {}, r"prices\[0\].pool"),
        ([{"amount": "1", "kind": 77}], {}, "no kind of price"),
        ([price("1", model="H100"), price("2", model="h100")], {}, r"prices\[1\] .* a second price"),
        ([price("1")], {"currency": ""}, "currency is required"),
        ([price("1")], {"currency": "€"}, "three capitals"),
        ([], {"removed_prices": [price()]}, "start_time is required"),
    ],
)
async def test_a_wrong_price_is_refused_and_nothing_is_stored(rig, prices, more, complaint):
    with pytest.raises(InvalidArgumentError, match=complaint):
        await set_prices(rig, *prices, **more)
    assert rig.journal.revision == 0


async def test_prices_pools_and_tenants_are_set_together_or_not_at_all(rig):
    await take(rig, "j")
    await skip(rig, 40 * DAY)
    revision, beside = rig.journal.revision, ApplyTenantsRequest(tenants=[{"name": "acme"}])
    beside.pools.pools.add(name="new")
    with pytest.raises(FailedPreconditionError):
        await set_prices(rig, price("1", start=JANUARY), tenants=beside)
    with pytest.raises(NotFoundError):
        await set_prices(rig, removed_prices=[price(start=MARCH)], tenants=beside)
    with pytest.raises(InvalidArgumentError):
        await set_prices(rig, price("1"), tenants={"tenants": [{"name": "a b"}]})
    tried = await set_prices(rig, price("1"), price("2", pool="new"), tenants=beside, validate_only=True)
    assert (rig.journal.revision, list(tried.warnings), len(tried.tenants.differences)) == (revision, [], 1)
    await set_prices(rig, price("1"), tenants=beside)
    actions = [each.action for each in await rig.journal.records_after(revision)]
    assert actions == ["pool.set", "tenant.set", "currency.set", "price.set"]


async def test_likely_mistakes_get_warnings(rig):
    given = price("3", model="H100"), price("1", "preemptible"), price("1", model="H1000"), price("1", pool="defualt")
    assert list((await set_prices(rig, *given)).warnings) == [
        "no GPU is of model H1000",
        "there is no pool defualt; did you mean default?",
        "the price of preemptible use of H100 is 3.00 and not 1.00, since a pool and a model outrank a kind; "
        "to change that, set a price that names them all",
    ]


async def test_a_tenant_sees_the_prices_of_its_pools_and_its_own_costs(rig):
    await make_tenants(rig, "acme", "other")
    for pool in (Pool(name="theirs", tenant="other"), Pool(name="ours", tenant="acme"), Pool(name="barred")):
        await set_pool(rig, pool.name, tenant=pool.tenant)
    await set_tenant(rig, pools=["default", "ours"])
    await set_prices(rig, price("1"), *(price("2", pool=name) for name in ("theirs", "ours", "barred")))
    await take(rig, "j", tenant="acme")
    await take(rig, "j", 4, tenant="other")
    await skip(rig, HOUR)
    caller = Caller("acme/ana", frozenset({Permission.READ_OWN, Permission.ALLOCATE}), tenant="acme")
    rig.server = ServicerDouble(rig.scheduler.servicers, lambda _: caller)
    assert [pool for pool, *_ in await listed(rig, include_past=True)] == ["", "ours"]
    assert (await totals(rig, FEBRUARY)).sum.cost == "1.00"
    with pytest.raises(PermissionDeniedError):
        await rig.call(ListPricesRequest(tenant="other"))
    with pytest.raises(PermissionDeniedError):
        await set_prices(rig, price("0"))
