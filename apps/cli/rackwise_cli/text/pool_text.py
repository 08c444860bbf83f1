"""Pools, in words."""

from collections.abc import Sequence

from google.protobuf.duration_pb2 import Duration

from rackwise.text import enum_word
from rackwise.units import format_duration, format_mib
from rackwise.v1.job_pb2 import OPTIMIZATION_PERFORMANCE, SharingMode
from rackwise.v1.pool_pb2 import IDLE_ACTION_EVICT_IF_WANTED, Pool, PoolDifference, PoolStatus
from rackwise.v1.tenant_pb2 import Tenant

COLUMNS = ("name", "free gpus", "free virtual", "jobs", "members", "terms")
_NAMES_SHOWN = 3


def row(status: PoolStatus) -> tuple[object, ...]:
    if status.counts_hidden:
        return status.pool.name, "-", "-", status.allocations, "-", terms(status.pool)
    gpus = f"{status.available_devices} of {status.total_devices}"
    virtual = f"{status.available_virtual_gpus} of {status.total_virtual_gpus}"
    return status.pool.name, gpus, virtual, status.allocations, members(status.pool), terms(status.pool)


def withheld(status: PoolStatus) -> str:
    name, nodes = status.pool.name, status.withheld_nodes
    return (
        f"GPUs of {_some(nodes)} have slipped out of pool {name}, so nobody gets them. Put them back with "
        f"`rackwise pools add {name} {nodes[0]}`, or open them with `rackwise pools drop {name} {nodes[0]}`."
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join([*names[:_NAMES_SHOWN]] + [f"{len(names) - _NAMES_SHOWN} more"] * (len(names) > _NAMES_SHOWN))


def members(pool: Pool) -> str:
    shown = _some([*pool.nodes, *pool.device_uuids])
    listed = ", ".join(filter(None, [pool.selector, shown])) or ("the rest" if pool.name == "default" else "nothing")
    return listed + f" in site {pool.site}" * bool(pool.site)


def terms(pool: Pool) -> str:
    modes = "/".join(SharingMode.Name(mode).removeprefix("SHARING_MODE_").lower() for mode in pool.modes)
    virtual = pool.sharing_ratio > 1 or pool.optimization != OPTIMIZATION_PERFORMANCE
    parts = (
        f"private to {pool.tenant}" if pool.tenant else "shared",
        f"users {', '.join(pool.users)}" * bool(pool.users),
        f"ratio {pool.sharing_ratio}, {enum_word(pool, 'optimization')}" * virtual,
        f"quantum {pool.time_quantum_ms} ms",
        f"spill {format_mib(pool.spill_mib)}" * bool(pool.spill_mib),
        f"only {modes}" * bool(modes),
        f"packing {enum_word(pool, 'packing').replace(' ', '-')}" * bool(pool.packing),
        "fixed MIG only" * pool.fixed_mig_only,
        "tenants share MPS" * pool.tenants_share_mps,
        f"trust tier {enum_word(pool, 'min_trust_tier')}" * bool(pool.min_trust_tier),
        "evicts on a failed verdict" * pool.evict_on_failed_verdict,
        f"borrowers run for {_time(pool.reclaim_after)}" * pool.HasField("reclaim_after"),
        *time_limits(pool),
        _idle_terms(pool) * pool.HasField("idle_after"),
        *(
            f"{field.name.replace('_', ' ')} {value:g}"
            for field, value in pool.ListFields()
            if isinstance(value, float)
        ),
    )
    return "; ".join(filter(None, parts))


def time_limits(terms: Pool | Tenant) -> list[str]:
    default = [f"jobs run for {_time(terms.default_duration)} by default"] * terms.HasField("default_duration")
    return default + [f"jobs run for at most {_time(terms.max_duration)}"] * terms.HasField("max_duration")


def _idle_terms(pool: Pool) -> str:
    notice = _time(pool.idle_notice) if pool.HasField("idle_notice") else "15m"
    then = f", and evicts it {notice} later" + " if wanted" * (pool.when_idle == IDLE_ACTION_EVICT_IF_WANTED)
    return f"warns a job that is idle for {_time(pool.idle_after)}" + then * bool(pool.when_idle)


def _time(given: Duration) -> str:
    return format_duration(given.ToTimedelta().total_seconds())


def describe_difference(difference: PoolDifference) -> str:
    before, after = difference.before, difference.after
    if not difference.HasField("before"):
        return f"+ pool {after.name}: {members(after)}; {terms(after)}"
    if not difference.HasField("after"):
        return f"- pool {before.name}: {members(before)}; {terms(before)}"
    parts = [f"{text(before)} -> {text(after)}" for text in (members, terms) if text(before) != text(after)]
    return f"~ pool {after.name}: {' | '.join(parts) or 'other members'}"
