"""The pools whose prices concern a tenant, and the models in them that need a price."""

from collections.abc import Iterator
from itertools import islice

from rackwise_scheduler.spec.price_warnings import Models, unpriced
from rackwise_scheduler.state.state import State

_POOLS_LOOKED_AT = 50


def pools_of(state: State, tenant: str) -> set[str]:
    visible = set(state.sharing.visible_pools(tenant))
    return visible.intersection(state.tenancy.tenant(tenant).pools or visible)


def models_by_pool(state: State) -> Models:
    """Each pool's take a pass over the fleet, and they only make warnings, so past the first few none are given."""
    names = state.sharing.all_pools()
    known = {name: state.capacity.models_in(state.sharing.pool(name).name) for name in islice(names, _POOLS_LOOKED_AT)}
    return {name: [model for model in known.get(name, ()) if model] for name in names}


def unpriced_for(state: State, tenant: str) -> Iterator[str]:
    """A warning for each sort of GPU that the tenant can use, and that has no price."""
    if not state.billing.prices.committed:
        yield "no price is set, so no use counts against a spending limit"
        return
    pools = pools_of(state, tenant)
    models = {pool: of_pool for pool, of_pool in models_by_pool(state).items() if pool in pools}
    yield from unpriced(state.billing.price_list, models, state.clock.now_ns() // 10**6)
