"""Pure rules: what a guarantee may be, and whether a pool can keep all of its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from rackwise import limits
from rackwise.errors import FailedPreconditionError, invalid_field
from rackwise.facts.gpu_models import model_matches, model_words
from rackwise.facts.names import check_count, check_name, check_range, check_text, quoted
from rackwise.units import format_gpus
from rackwise.v1.pool_pb2 import Pool, PoolDifference
from rackwise.v1.tenant_pb2 import Tenant, TenantDifference
from rackwise_scheduler.admission import ANY_MODEL, Guarantees, Use
from rackwise_scheduler.planner import WHOLE_MILLI, Fleet, Pools, is_display_chip
from rackwise_scheduler.spec.pool_terms import pool_facts

Cards = Callable[[str], Mapping[str, int]]
"""For a pool, how many cards it has of each model."""


def check_by_model(field: str, by_model: Mapping[str, int]) -> None:
    check_count(field, by_model, limits.MAX_MODELS)
    for model, gpu_milli in by_model.items():
        check_text(field, model, limits.MAX_NAME_CHARS)
        if not model_words(model):
            raise invalid_field(field, f"holds {quoted(model)}, which names no model")
        check_range(f"{field}[{model}]", gpu_milli, limits.MAX_AMOUNT_ASKED)


def read_guarantees(field: str, tenant: Tenant) -> None:
    """Puts them in order, and drops those that are left with nothing."""
    check_count(field, tenant.guarantees, limits.MAX_POOLS)
    pools: set[str] = set()
    for index, each in enumerate(tenant.guarantees):
        check_name(f"{field}[{index}].name", each.name)
        if each.name in pools:
            raise invalid_field(f"{field}[{index}].name", f"repeats {each.name}")
        pools.add(each.name)
        check_range(f"{field}[{index}].gpu_milli", each.gpu_milli, limits.MAX_AMOUNT_ASKED)
        check_by_model(f"{field}[{index}].gpu_milli_by_model", each.gpu_milli_by_model)
    for index in reversed(range(len(tenant.guarantees))):
        if not (tenant.guarantees[index].HasField("gpu_milli") or tenant.guarantees[index].gpu_milli_by_model):
            del tenant.guarantees[index]
    tenant.guarantees.sort(key=lambda each: each.name)


def guarantees_of(tenant: Tenant | None) -> dict[str, dict[str, int]]:
    """In milli-GPUs, by pool and part."""
    return {
        each.name: {**each.gpu_milli_by_model, **({ANY_MODEL: each.gpu_milli} if each.HasField("gpu_milli") else {})}
        for each in (tenant.guarantees if tenant else ())
    }


def changed_guarantees(stored: Mapping[str, Guarantees], changes: Iterable[TenantDifference]) -> dict[str, Guarantees]:
    """For the pools in which any would change, how they would then stand."""
    changed: dict[str, Guarantees] = {}
    for change in changes:
        before, after = guarantees_of(change.before), guarantees_of(change.after)
        for pool in before.keys() | after.keys():
            if before.get(pool) != after.get(pool):
                if pool not in changed:
                    changed[pool] = stored[pool].copy() if pool in stored else Guarantees()
                changed[pool].put(change.after.name or change.before.name, after.get(pool))
    return changed


def cards_after(fleet: Fleet, now: Cards, stored: Mapping[str, Pool], changes: Sequence[PoolDifference]) -> Cards:
    changed = {each.after.name or each.before.name: each.after for each in changes}
    if all(_members(each.before) == _members(each.after) for each in changes):
        return now
    pools = Pools(tuple(pool_facts(pool) for pool in {**stored, **changed}.values() if pool.name))
    cards: dict[str, Counter[str]] = {}
    for node in (node for node in fleet.nodes if not node.retired):
        of_node = pools.of_node(node)
        for device in node.devices:
            if not (device.retired or is_display_chip(device)):
                cards.setdefault(pools.of_device(device.uuid, node, of_node).name, Counter())[device.model] += 1
    return lambda pool: cards.get(pool, {})


def check_keepable(
    pool: str, before: Guarantees, after: Guarantees, had: Mapping[str, int], has: Mapping[str, int]
) -> None:
    """A pool that has lost cards is short already, so there only a change for the worse is refused."""
    names = after.named_models
    if names and after.totals[ANY_MODEL]:
        tenant = min(name for name in after.by_tenant if after.of(name, ANY_MODEL))
        raise _refused(
            f"pool {pool} would have guarantees of {names[0]} GPUs, and tenant {tenant}'s of any model, which could "
            "take the same cards; give all of the pool's guarantees by model, or none"
        )
    for model in has if names != before.named_models else ():
        if len(matching := [name for name in names if model_matches(name, model)]) > 1:
            raise _refused(
                f"in pool {pool}, guarantees for {quoted(matching[0])} and for {quoted(matching[1])} would both "
                f"be of the model {model}; use one name for it"
            )
    for part, total_milli in sorted(after.totals.items()):
        short_milli = total_milli - (cards := _cards_in(after, part, has)) * WHOLE_MILLI
        if short_milli > max(before.totals[part] - _cards_in(before, part, had) * WHOLE_MILLI, 0):
            models = f"; its models are {', '.join(sorted(has))}" if part and has and not cards else ""
            raise _refused(
                f"the guarantees of pool {pool} would add up to {format_gpus(total_milli)} {_gpus(part)}, "
                f"and it would have {cards}{models}"
            )


def not_yet_kept(pool: str, after: Guarantees, has: Mapping[str, int], firm: Mapping[str, Use]) -> Iterator[str]:
    """Warnings. `firm` has what each tenant's jobs hold there that are not preemptible."""
    above = Counter[str]()
    for tenant, use in firm.items():
        above += after.parts(use) - Counter(after.by_tenant.get(tenant, {}))
    for part, total_milli in sorted((+after.totals).items()):
        if (held := min(above[part], total_milli + above[part] - _cards_in(after, part, has) * WHOLE_MILLI)) > 0:
            yield (
                f"in pool {pool}, jobs that are not preemptible hold {format_gpus(held)} of the guaranteed "
                f"{_gpus(part)}, which come back only as those jobs end"
            )


def beyond_own_terms(tenant: Tenant) -> Iterator[str]:
    """Warnings. What a tenant is guaranteed and cannot use, others can only borrow."""
    by_pool, quota = guarantees_of(tenant), tenant.quota
    totals = sum(map(Counter, by_pool.values()), Counter[str]())
    quotas = {ANY_MODEL: quota.gpu_milli} if quota.HasField("gpu_milli") else {}
    for name, most_milli in sorted({**quotas, **quota.gpu_milli_by_model}.items()):
        total_milli = sum(milli for part, milli in totals.items() if not name or model_matches(name, part))
        if total_milli > most_milli:
            yield (
                f"tenant {tenant.name} is guaranteed {format_gpus(total_milli)} {_gpus(name)}, but its quota lets it "
                f"hold only {format_gpus(most_milli)}"
            )
    for pool, parts in by_pool.items():
        if any(parts.values()) and tenant.pools and pool not in tenant.pools:
            yield f"tenant {tenant.name} has a guarantee in pool {pool}, but is confined to other pools"


def shut_out(pool: Pool, guarantees: Guarantees) -> Iterator[str]:
    """Warnings."""
    for tenant, parts in sorted(guarantees.by_tenant.items()) if pool.tenant else ():
        if any(parts.values()) and tenant != pool.tenant:
            yield f"tenant {tenant} has a guarantee in pool {pool.name}, which is private to tenant {pool.tenant}"


def _members(pool: Pool) -> object:
    return pool.selector, pool.site, list(pool.nodes), list(pool.device_uuids)


def _cards_in(guarantees: Guarantees, part: str, cards: Mapping[str, int]) -> int:
    return sum(count for model, count in cards.items() if guarantees.part_of(model) == part)


def _gpus(part: str) -> str:
    return f"{part} GPUs".lstrip()


def _refused(message: str) -> FailedPreconditionError:
    return FailedPreconditionError(message, reason="GUARANTEES_EXCEED_POOL")
