"""A tenant's terms and quotas, and whether a grant would pass one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rackwise.errors import PermissionDeniedError, RefusedError
from rackwise.facts.gpu_models import model_matches
from rackwise_scheduler.admission.jobs import Use
from rackwise_scheduler.planner import WHOLE_MILLI, Shortfall


@dataclass(frozen=True, slots=True)
class Quota:
    """The most that a tenant or a user may hold at once. None sets no limit."""

    gpu_milli: int | None = None
    by_model: Mapping[str, int] = field(default_factory=dict)
    memory_mib: int | None = None
    watts: int | None = None


@dataclass(frozen=True, slots=True)
class TenantTerms:
    """One tenant's weight, quotas and restrictions."""

    weight: int = 1
    quota: Quota | None = None
    user_quota: Quota | None = None
    user_quotas: Mapping[str, Quota] = field(default_factory=dict)
    user_weights: Mapping[str, int] = field(default_factory=dict)
    suspended: bool = False
    is_out_of_money: bool = False
    # Where it is confined to. Empty means anywhere.
    pools: frozenset[str] = frozenset()
    sites: frozenset[str] = frozenset()

    def require_may_start(self, tenant: str, pool: str) -> None:
        if self.suspended:
            raise PermissionDeniedError(f"tenant {tenant} is suspended", reason="TENANT_SUSPENDED")
        if self.is_out_of_money:
            raise RefusedError(f"tenant {tenant} has reached its monthly spending limit", reason="SPENDING_LIMIT")
        if self.pools and pool not in self.pools:
            message = f"tenant {tenant} may not use pool {pool}, but only {', '.join(sorted(self.pools))}"
            raise PermissionDeniedError(message, reason="NOT_ENTITLED", metadata={"field": "job.pool"})


class Excess(NamedTuple):
    """How a grant would pass a quota, and which of its models are to blame, since cards of another might do."""

    shortfall: Shortfall
    models: frozenset[str]


def gpus_text(gpu_milli: int) -> str:
    return f"{gpu_milli / WHOLE_MILLI:.10g}"


def excess(quota: Quota, whose: str, used: Use, need: Use) -> Excess | None:
    def shortfall(what: str, limit: int, in_use: int, needed: int, unit: str) -> Shortfall:
        text = gpus_text if unit == "milli-GPUs" else str
        message = f"{whose} has a quota of {text(limit)} {what}, of which {text(in_use)} in use"
        return Shortfall(whose, f"{message}, and the job needs {text(needed)}", needed, max(limit - in_use, 0), unit)

    def passes(limit: int | None, in_use: int, needed: int) -> bool:
        return limit is not None and needed > 0 and in_use + needed > limit

    models = frozenset(need.by_model)
    if quota.gpu_milli is not None and passes(quota.gpu_milli, used.gpu_milli, need.gpu_milli):
        return Excess(shortfall("GPUs", quota.gpu_milli, used.gpu_milli, need.gpu_milli, "milli-GPUs"), models)
    for name, limit in quota.by_model.items():
        in_use, needed = (
            sum(milli for model, milli in each.by_model.items() if model_matches(name, model)) for each in (used, need)
        )
        if passes(limit, in_use, needed):
            to_blame = frozenset(model for model in models if model_matches(name, model))
            return Excess(shortfall(f"{name} GPUs", limit, in_use, needed, "milli-GPUs"), to_blame)
    if quota.memory_mib is not None and need.unsized_gpus:
        message = f"{whose} has a quota of {quota.memory_mib} MiB of GPU memory, and the card's memory is unknown"
        return Excess(Shortfall(whose, message, None, max(quota.memory_mib - used.memory_mib, 0), "MiB"), models)
    if quota.memory_mib is not None and passes(quota.memory_mib, used.memory_mib, need.memory_mib):
        return Excess(shortfall("MiB of GPU memory", quota.memory_mib, used.memory_mib, need.memory_mib, "MiB"), models)
    if quota.watts is not None and passes(quota.watts * WHOLE_MILLI, used.milliwatts, need.milliwatts):
        in_use, needed = (-(-each.milliwatts // WHOLE_MILLI) for each in (used, need))
        return Excess(shortfall("W", quota.watts, in_use, needed, "W"), models)
    return None
