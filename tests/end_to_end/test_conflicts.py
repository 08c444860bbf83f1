"""A change that is sent against what was read never undoes someone else's."""

import random

import pytest

from rackwise import Budget, FailedPreconditionError, Pool, Tenant
from rackwise.v1.facility_pb2 import ApplyBudgetsRequest
from rackwise.v1.pool_pb2 import ApplyPoolsRequest
from rackwise.v1.price_pb2 import ApplyPricesRequest, Price
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest, SetTenantUserRequest, TenantUser
from tests.deployments import Embedded

RACK = "rack:fra/r1"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("up")) as up, up.client() as client:
        client.apply_tenants([Tenant(name="t")])
        yield client


def tenant(client):
    return next(each.tenant for each in client.list_tenants(tenant="t"))


# How each kind is read and changed, and two of its fields.
KINDS = {
    "pool": (
        lambda client: next(each.pool for each in client.list_pools() if each.pool.name == "default"),
        lambda values, seen: ApplyPoolsRequest(pools=[Pool(name="default", **values)], as_read=seen),
        {"sharing_ratio": (2, 3, 4), "time_quantum_ms": (100, 200, 300)},
    ),
    "tenant": (
        tenant,
        lambda values, seen: ApplyTenantsRequest(tenants=[Tenant(name="t", **values)], as_read=seen),
        {"weight": (2, 3, 4), "max_priority": (1, 2, 3)},
    ),
    "budget": (
        lambda client: next(each.budget for each in client.list_domains() if each.name == RACK),
        lambda values, seen: ApplyBudgetsRequest(budgets=[Budget(domain=RACK, **values)], as_read=seen),
        {"cap_watts": (8000, 9000, 10_000), "margin_percent": (1, 2, 3)},
    ),
}


def conflict(client, request):
    with pytest.raises(FailedPreconditionError) as caught:
        client.call(request)
    assert caught.value.reason == "CHANGED_MEANWHILE"
    return caught.value


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_is_refused_exactly_when_it_would_overwrite_a_value_that_was_not_read(client, kind):
    read, request, fields = KINDS[kind]
    rng, refused = random.Random(kind), 0

    def some():
        return {name: rng.choice(fields[name]) for name in rng.sample(sorted(fields), rng.randint(1, 2))}

    def values(resource):
        return {name: getattr(resource, name) for name in fields}

    client.call(request({name: options[0] for name, options in fields.items()}, []))
    for _ in range(30):
        seen, theirs, mine = read(client), some(), some()
        client.call(request(theirs, []))
        stored = values(seen) | theirs
        clashes = sorted(name for name in mine if stored[name] not in (mine[name], getattr(seen, name)))
        if clashes:
            refused += 1
            assert conflict(client, request(mine, [seen])).metadata["fields"].split() == clashes
        else:
            client.call(request(mine, [seen]))
        assert values(read(client)) == (stored if clashes else stored | mine)
    assert 0 < refused < 30


def test_a_pool_that_was_removed_is_not_made_again_and_one_that_was_changed_is_not_removed(client):
    client.apply_pools([Pool(name="p", sharing_ratio=2)])
    seen = next(each.pool for each in client.list_pools() if each.pool.name == "p")
    client.apply_pools([Pool(name="p", sharing_ratio=3)])
    conflict(client, ApplyPoolsRequest(removed_names=["p"], as_read=[seen]))
    client.apply_pools([], remove="p")
    error = conflict(client, ApplyPoolsRequest(pools=[Pool(name="p", time_quantum_ms=50)], as_read=[seen]))
    assert "pool p was removed" in error.message
    assert "p" not in [each.pool.name for each in client.list_pools()]


def test_a_users_limits_and_a_price_are_changed_only_from_what_was_read(client):
    def set_weight(weight, seen):
        return SetTenantUserRequest(tenant="t", user=TenantUser(name="ana", weight=weight), as_read=seen)

    (seen,) = client.call(set_weight(2, TenantUser(name="ana"))).tenant.users
    conflict(client, set_weight(5, TenantUser(name="ana")))
    client.call(set_weight(3, seen))
    conflict(client, set_weight(4, seen))
    assert [each.weight for each in tenant(client).users] == [3]

    def set_price(amount, was):
        return ApplyPricesRequest(prices=[Price(amount=amount)], as_read=[Price(amount=was)], currency="EUR")

    client.call(set_price("1.5", "none"))
    conflict(client, set_price("2", "none"))
    client.call(set_price("3", "1.50"))
    conflict(client, set_price("2", "1.50"))
    assert [each.price.amount for each in client.list_prices()] == ["3.00"]
