"""Pure rules: what a pool may be, who may use it, and what its settings make of a job."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from rackwise import limits
from rackwise.errors import FailedPreconditionError, PermissionDeniedError, invalid_field
from rackwise.facts.names import check_id, check_labels, check_name, check_range, quoted
from rackwise.facts.selector import parse_selector
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.durations import duration_ns
from rackwise.v1 import job_pb2
from rackwise.v1.patch_pb2 import FieldReset
from rackwise.v1.pool_pb2 import IDLE_ACTION_WARN, PACKING_FRAGMENTATION_AWARE, PACKING_UNSPECIFIED, IdleAction, Pool
from rackwise.v1.trust_pb2 import TrustTier
from rackwise_scheduler.admission import PoolTerms
from rackwise_scheduler.planner import (
    DEFAULT_POOL,
    DEFAULT_QUANTUM_MS,
    WHOLE_MILLI,
    DeviceDemand,
    JobDemand,
    Mode,
    Packing,
    PoolFacts,
)
from rackwise_scheduler.spec.job_terms import least_tier
from rackwise_scheduler.spec.time_limits import check_time_limits

_RATIOS = ("interactive_ratio", "high_water_mark", "batch_hard_cap", "internal_reserve", "max_owner_load")
# Each turn begins by swapping one task out and another in, which takes from one second to several.
_SECURITY_QUANTUM_MS = 30_000


def read_pool(field: str, given: Pool) -> Pool:
    """With its defaults filled in, and its lists in order."""
    if (size := given.ByteSize()) > limits.MAX_POOL_BYTES:
        raise invalid_field(field, f"has {size} bytes; the limit is {limits.MAX_POOL_BYTES}")
    pool = copy_of(given)
    pool.DiscardUnknownFields()
    check_name(f"{field}.name", pool.name)
    if pool.name == DEFAULT_POOL and (pool.selector or pool.nodes or pool.device_uuids or pool.site):
        raise invalid_field(
            f"{field}.name", "is default, which has whatever is in no other pool, and can name no members"
        )
    if pool.selector and not parse_selector(f"{field}.selector", pool.selector).requirements:
        raise invalid_field(f"{field}.selector", "is blank")
    for name, check in (("nodes", check_name), ("device_uuids", check_name), ("users", check_id)):
        for value in getattr(pool, name):
            check(f"{field}.{name}", value)
        getattr(pool, name)[:] = sorted(set(getattr(pool, name)))
    if pool.site:
        check_labels(field, {"site": pool.site})
    if pool.tenant:
        check_name(f"{field}.tenant", pool.tenant)
    check_range(f"{field}.sharing_ratio", pool.sharing_ratio or 1, limits.MAX_SHARING_RATIO, least=1)
    check_range(f"{field}.time_quantum_ms", pool.time_quantum_ms, limits.MAX_TIME_QUANTUM_MS)
    check_range(f"{field}.spill_mib", pool.spill_mib, limits.MAX_HOST_MEMORY_MIB)
    if pool.optimization not in job_pb2.Optimization.values():
        raise invalid_field(f"{field}.optimization", f"is {pool.optimization}, which is no optimisation")
    if not set(pool.modes) <= set(job_pb2.SharingMode.values()[1:]):
        raise invalid_field(f"{field}.modes", "holds a value that is no mode")
    if pool.min_trust_tier not in TrustTier.values():
        raise invalid_field(f"{field}.min_trust_tier", f"is {pool.min_trust_tier}, which is no tier")
    if pool.packing not in (PACKING_UNSPECIFIED, *Packing):
        raise invalid_field(f"{field}.packing", f"is {pool.packing}, which is no packing policy")
    if pool.packing == PACKING_FRAGMENTATION_AWARE:
        pool.ClearField("packing")  # So that the two ways to ask for the default are equal.
    _check_ratios(field, pool)
    check_time_limits(field, pool)
    _read_idle_terms(field, pool)
    if not duration_ns(f"{field}.reclaim_after", pool.reclaim_after):
        pool.ClearField("reclaim_after")
    pool.modes[:] = sorted(set(pool.modes))
    pool.sharing_ratio, pool.time_quantum_ms = (
        pool.sharing_ratio or 1,
        pool.time_quantum_ms or _default_quantum_ms(pool),
    )
    pool.optimization = pool.optimization or job_pb2.OPTIMIZATION_PERFORMANCE
    return pool


def _read_idle_terms(field: str, pool: Pool) -> None:
    if pool.when_idle not in IdleAction.values():
        raise invalid_field(f"{field}.when_idle", f"is {pool.when_idle}, which is no action")
    if pool.when_idle == IDLE_ACTION_WARN:
        pool.ClearField("when_idle")  # So that the two ways to ask for the default are equal.
    if pool.when_idle and not pool.HasField("idle_after"):
        raise invalid_field(f"{field}.idle_after", "is needed for a when_idle that evicts")
    if not duration_ns(f"{field}.idle_after", pool.idle_after) and pool.HasField("idle_after"):
        raise invalid_field(f"{field}.idle_after", "is 0, but must be longer, or else none")
    duration_ns(f"{field}.idle_notice", pool.idle_notice)


def quantum_resets(
    wanted: Sequence[Pool], resets: Sequence[FieldReset], stored: Mapping[str, Pool]
) -> list[FieldReset]:
    """A stored quantum that is only the default for its optimization is worked out again when that changes."""
    changing = {pool.name for pool in wanted if pool.optimization}
    changing |= {pool.name for pool in wanted} & {reset.name for reset in resets if reset.path == ["optimization"]}
    return [
        FieldReset(name=name, path=["time_quantum_ms"])
        for name in sorted(changing & stored.keys())
        if stored[name].time_quantum_ms == _default_quantum_ms(stored[name])
    ]


def _default_quantum_ms(pool: Pool) -> int:
    return _SECURITY_QUANTUM_MS if pool.optimization == job_pb2.OPTIMIZATION_SECURITY else DEFAULT_QUANTUM_MS


def exact(ratio: float) -> Fraction:
    """0.8 means four fifths, and not the binary number nearest to it."""
    return Fraction(repr(ratio))


def check_ratio(field: str, ratio: float) -> None:
    if not 0 <= ratio <= 1:
        raise invalid_field(field, f"is {ratio}, but must be from 0 to 1")


def _check_ratios(field: str, pool: Pool) -> None:
    for name in _RATIOS:
        check_ratio(f"{field}.{name}", getattr(pool, name))
    if pool.HasField("interactive_ratio") and pool.interactive_ratio in (0, 1):
        problem = f"is {pool.interactive_ratio:g}, but must be between 0 and 1; leave it out to keep no reserve"
        raise invalid_field(f"{field}.interactive_ratio", problem)
    if not pool.HasField("interactive_ratio") and (pool.HasField("high_water_mark") or pool.HasField("batch_hard_cap")):
        raise invalid_field(f"{field}.interactive_ratio", "is needed for high_water_mark and batch_hard_cap")


def reserves_of(pool: Pool) -> PoolTerms:
    ratios = {field.name: exact(value) for field, value in pool.ListFields() if field.name in _RATIOS}
    return PoolTerms(**ratios, min_run_ns=pool.reclaim_after.ToNanoseconds())


def is_open_to(pool: Pool, tenant: str) -> bool:
    return pool.tenant in ("", tenant)


def require_open_to(pool: Pool, tenant: str) -> None:
    if not is_open_to(pool, tenant):
        raise PermissionDeniedError(
            f"pool {pool.name} is private to another tenant than {tenant}", reason="POOL_PRIVATE"
        )


def pool_facts(pool: Pool) -> PoolFacts:
    selector = parse_selector("selector", pool.selector) if pool.selector else None
    members, packing = (
        (frozenset(pool.nodes), frozenset(pool.device_uuids)),
        pool.packing or PACKING_FRAGMENTATION_AWARE,
    )
    return PoolFacts(
        pool.name,
        selector,
        *members,
        pool.site,
        pool.time_quantum_ms,
        Packing(packing),
        pool.tenant,
        frozenset(pool.users),
    )


def in_pool(pool: Pool, job: job_pb2.Job, demand: JobDemand, *, other_pools_exist: bool) -> JobDemand:
    """Raises unless the job may use the pool."""
    require_open_to(pool, job.tenant)
    if pool.users and job.user not in pool.users:
        raise PermissionDeniedError(f"user {quoted(job.user)} may not use pool {pool.name}", reason="USER_NOT_IN_POOL")
    if tier := least_tier(job, pool):
        demand = demand.with_each_request(least_tier=tier)
    shard, name = demand.shard, pool.name if other_pools_exist else ""
    if not name and not pool.modes and not any(request.shared or request.virtual for request in shard.requests):
        return demand
    requests = tuple(
        replace(_on_terms(pool, job, request, adopting=shard.adopting), pool=name) for request in shard.requests
    )
    return replace(demand, shard=replace(shard, requests=requests, pool=name))


def _on_terms(pool: Pool, job: job_pb2.Job, request: DeviceDemand, *, adopting: bool) -> DeviceDemand:
    if request.virtual:
        request = virtual_gpu(pool, request)
    elif pool.modes and request.mode.value not in set(map(int, pool.modes)) and not adopting:
        allowed = ", ".join(map(job_pb2.SharingMode.Name, pool.modes))
        raise FailedPreconditionError(
            f"pool {pool.name} allows only {allowed}, and virtual GPUs", reason="MODE_NOT_ALLOWED"
        )
    if request.mode in (Mode.MPS, Mode.TIME_SLICE, Mode.TURNS) and not (adopting or job.no_shim):
        request = _with_spill(pool, request)
    elif request.asked_spill_mib and not adopting:
        raise FailedPreconditionError(
            f"a virtual GPU of pool {pool.name} is a whole card, which cannot spill", reason="SPILL_NOT_ALLOWED"
        )
    if request.mode is Mode.TIME_SLICE:
        compute_milli = max(request.time_slice_ms * WHOLE_MILLI // pool.time_quantum_ms, 1)
        return replace(request, compute_milli=compute_milli, time_quantum_ms=pool.time_quantum_ms)
    if request.mode is Mode.MIG:
        return replace(request, fixed_mig_only=pool.fixed_mig_only)
    if request.mode is Mode.MPS and not (pool.tenants_share_mps or adopting):
        return replace(request, sole_tenant=job.tenant)
    return request


def _with_spill(pool: Pool, request: DeviceDemand) -> DeviceDemand:
    spill_mib = pool.spill_mib if request.asked_spill_mib is None else request.asked_spill_mib
    if spill_mib > pool.spill_mib:
        allowed = f"at most {pool.spill_mib} MiB" if pool.spill_mib else "nothing"
        raise FailedPreconditionError(
            f"pool {pool.name} lets a share spill {allowed}, and the job asks for {spill_mib} MiB",
            reason="SPILL_NOT_ALLOWED",
        )
    return replace(request, spill_mib=spill_mib) if spill_mib else request


def virtual_gpu(pool: Pool, request: DeviceDemand) -> DeviceDemand:
    if pool.sharing_ratio == 1:
        return replace(
            request, virtual=False, memory_mib=0, min_memory_mib=max(request.min_memory_mib, request.memory_mib)
        )
    takes_turns = pool.optimization != job_pb2.OPTIMIZATION_PERFORMANCE
    return replace(request, compute_milli=WHOLE_MILLI // pool.sharing_ratio, takes_turns=takes_turns)
