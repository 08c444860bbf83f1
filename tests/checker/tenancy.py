"""No grant passes its tenant's terms, a quota or a pool's reserves, or takes another tenant's reserved card."""

import re
from collections import Counter
from fractions import Fraction
from math import floor

from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.job_pb2 import WORKLOAD_CLASS_BATCH
from rackwise.v1.reservation_pb2 import RESERVATION_STATE_CANCELLED, RESERVATION_STATE_ENDED
from tests.checker.pools import pool_name, pool_of

_HOLDING = (pb.ALLOCATION_STATE_ACTIVE, pb.ALLOCATION_STATE_EVICTING)


def _words(model):
    return set(re.findall(r"[a-z0-9]+", model.lower()))


def _cards(allocation):
    return [grant for shard in allocation.shards for grant in shard.devices]


def _counted_milli(card):
    return max(card.compute_milli, card.counted_milli)


def _milli(allocations, model=""):
    return sum(
        _counted_milli(card) for each in allocations for card in _cards(each) if _words(model) <= _words(card.model)
    )


def _amounts(allocations, models):
    amounts = Counter({"milli-GPUs": _milli(allocations)} | {model: _milli(allocations, model) for model in models})
    for each in allocations:
        amounts["MiB"] += sum(card.memory_mib for card in _cards(each))
        amounts["W"] += sum(
            Fraction((card.most_power_watts or card.power_watts) * _counted_milli(card), 1000) for card in _cards(each)
        )
        amounts["W"] += sum(shard.host_watts for shard in each.shards)
    return amounts


def wrongly_evicted(before, after):
    is_new = after.end_reason == pb.END_REASON_PREEMPTED and not (before and before.end_reason)
    if is_new and not after.job.preemptible:
        yield "is preempted, but is not preemptible"


class Tenancy:
    def __init__(self, facts):
        self._facts = facts
        self._tenants, self._reservations, self._loads, self._holding = {}, {}, {}, {}

    def apply(self, change):
        if hasattr(change, "allocation"):
            self._holding[change.allocation.id] = change.allocation
            if change.allocation.state not in _HOLDING:
                del self._holding[change.allocation.id]
        elif hasattr(change, "tenant"):
            self._tenants[change.tenant.name] = None if change.event.removed else change.tenant
        elif hasattr(change, "reservation"):
            self._reservations[change.reservation.tenant, change.reservation.id] = change.reservation
        elif hasattr(change, "owner_load"):
            self._loads[change.owner_load.pool] = 0 if change.event.removed else change.owner_load.load

    def beyond_limits(self, allocation):
        if not allocation.adopted:
            yield from self._against_its_tenants_terms(allocation)
            yield from self._over_quota(allocation)
            yield from self._in_a_reserve(allocation)
            yield from self._on_reserved_cards(allocation)

    def _against_its_tenants_terms(self, allocation):
        job = allocation.job
        if (tenant := self._tenants.get(job.tenant)) is None:
            return
        if tenant.suspended:
            yield "is granted while its tenant is suspended"
        if tenant.pools and pool_name(job) not in tenant.pools:
            yield f"is in pool {pool_name(job)}, which is not one of its tenant's"
        for shard in allocation.shards if tenant.sites else ():
            if self._facts.nodes[shard.node].labels.get("site") not in tenant.sites:
                yield f"is on {shard.node}, which is outside its tenant's sites"

    def _over_quota(self, allocation):
        job = allocation.job
        if (tenant := self._tenants.get(job.tenant)) is None:
            return
        of_tenant = [each for each in self._holding.values() if each.job.tenant == job.tenant]
        own = [user.quota for user in tenant.users if user.name == job.user and user.HasField("quota")]
        of_user = [each for each in of_tenant if each.job.user == job.user]
        for whose, quota, held in (
            ("tenant", tenant.quota, of_tenant),
            ("user", [*own, tenant.user_quota][0], of_user),
        ):
            fields = {"milli-GPUs": "gpu_milli", "MiB": "memory_mib", "W": "watts"}
            limits = {unit: getattr(quota, field) for unit, field in fields.items() if quota.HasField(field)}
            limits |= quota.gpu_milli_by_model
            total, added = (_amounts(each, quota.gpu_milli_by_model) for each in (held, [allocation]))
            for unit, limit in limits.items():
                if added[unit] and total[unit] > limit:
                    yield f"takes its {whose} to {total[unit]} {unit}, past a quota of {limit}"

    def _in_a_reserve(self, allocation):
        """By all of the pool's cards. With some out of service, the limits are lower still."""
        job, facts = allocation.job, self._facts
        if not _cards(allocation):
            return
        pool = facts.pools.get(pool_name(job))
        most_load = pool.max_owner_load if pool and pool.HasField("max_owner_load") else 0.8
        if job.external and self._loads.get(pool_name(job), 0) > most_load:
            yield "is external, and its pool's owner is busy"
        if pool is None or not (pool.internal_reserve or pool.interactive_ratio):
            return
        cards = sum(pool_of(node, card.uuid, facts) == pool for node in facts.nodes.values() for card in node.devices)
        in_pool = [each for each in self._holding.values() if pool_name(each.job) == pool.name]
        outside = floor(cards * (1 - Fraction(str(pool.internal_reserve))))
        if (
            job.external
            and pool.internal_reserve
            and _milli(each for each in in_pool if each.job.external) > 1000 * outside
        ):
            yield f"takes external work past {outside} GPUs"
        share = cards - min(max(floor(cards * Fraction(str(pool.interactive_ratio))), 1), cards - 1)
        batch = [each for each in in_pool if each.job.workload_class == WORKLOAD_CLASS_BATCH]
        if pool.interactive_ratio and allocation in batch and _milli(batch) > 1000 * share:
            yield f"takes batch work past its share of {share} GPUs"

    def _on_reserved_cards(self, allocation):
        time_ns = allocation.grant_time.ToNanoseconds()
        for each in self._reservations.values():
            is_on = each.start_time.ToNanoseconds() <= time_ns < each.end_time.ToNanoseconds()
            # One that has ended does not begin again when the clock is set back.
            is_over = each.state in (RESERVATION_STATE_CANCELLED, RESERVATION_STATE_ENDED)
            if is_on and not is_over and each.tenant != allocation.job.tenant:
                for uuid in sorted(set(each.device_uuids) & {card.uuid for card in _cards(allocation)}):
                    yield f"has {uuid}, which is reserved for {each.tenant}"
