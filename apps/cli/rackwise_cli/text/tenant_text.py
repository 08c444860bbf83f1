"""Tenants and quotas, in words."""

from rackwise.facts.gpu_models import model_matches
from rackwise.units import format_gpus, format_mib, format_seconds, format_watts
from rackwise.v1.job_pb2 import WorkloadClass
from rackwise.v1.tenant_pb2 import Guarantee, GuaranteeUse, Quota, QuotaUse, Tenant, TenantDifference, TenantStatus
from rackwise_cli.output import printable
from rackwise_cli.text.pool_text import time_limits

USE_COLUMNS = ("jobs", "queued", "gpus", "by model", "memory", "power", "recent gpus")
_AMOUNTS = (
    ("gpu_milli", lambda milli: f"{format_gpus(milli)} GPU" + "s" * (milli != 1000)),
    ("memory_mib", format_mib),
    ("watts", format_watts),
)


def quota_text(quota: Quota) -> str:
    amounts = [text(getattr(quota, field)) for field, text in _AMOUNTS if field in _set(quota)]
    by_model = [f"{format_gpus(milli)} {model}" for model, milli in sorted(quota.gpu_milli_by_model.items())]
    return ", ".join(amounts + by_model) or "none"


def use_cells(use: QuotaUse, quota: Quota) -> list[object]:
    """Each amount, against its quota if it has one."""
    gpus, memory, power = (
        text(getattr(use, field)) + f" of {text(getattr(quota, field))}" * (field in _set(quota))
        for field, text in (("gpu_milli", format_gpus), *_AMOUNTS[1:])
    )
    by_model = [
        f"{format_gpus(sum(held for model, held in use.gpu_milli_by_model.items() if model_matches(name, model)))} "
        f"of {format_gpus(milli)} {name}"
        for name, milli in sorted(quota.gpu_milli_by_model.items())
    ]
    return [use.jobs, use.queued_jobs, gpus, ", ".join(by_model), memory, power, f"{use.recent_gpu_milli / 1000:.1f}"]


def _guarantee_text(guarantee: Guarantee) -> str:
    gpu_milli = guarantee.gpu_milli if guarantee.HasField("gpu_milli") else None
    amounts = quota_text(Quota(gpu_milli=gpu_milli, gpu_milli_by_model=guarantee.gpu_milli_by_model))
    return f"guaranteed {amounts} in pool {guarantee.name}"


def guaranteed(status: TenantStatus) -> str:
    pools = {each.name for each in status.tenant.guarantees}
    own = (
        each for each in status.guarantees if each.guaranteed_gpu_milli or (each.pool in pools and not each.gpu_milli)
    )
    return ", ".join(_amount_of(each, each.guaranteed_gpu_milli) for each in own)


def borrowed(status: TenantStatus, pool: str = "") -> str:
    above = (each for each in status.guarantees if each.borrowed_gpu_milli and pool in ("", each.pool))
    return ", ".join(_amount_of(each, each.borrowed_gpu_milli) for each in above)


def spent(status: TenantStatus) -> str:
    limit = status.tenant.monthly_spending_limit
    return f"{status.spent_this_month or '?'} of {limit}" * bool(limit)


def _amount_of(use: GuaranteeUse, gpu_milli: int) -> str:
    return printable(f"{format_gpus(gpu_milli)} {use.model}".strip() + f" in {use.pool}" * (use.pool != "default"))


def terms(tenant: Tenant) -> list[str]:
    classes = "/".join(WorkloadClass.Name(each).removeprefix("WORKLOAD_CLASS_").lower() for each in tenant.classes)
    parts = (
        ("suspended" + f" ({tenant.suspension_reason})" * bool(tenant.suspension_reason)) * tenant.suspended,
        f"weight {tenant.weight}",
        f"quota {quota_text(tenant.quota)}",
        f"each user {quota_text(tenant.user_quota)}" * tenant.HasField("user_quota"),
        *map(_guarantee_text, tenant.guarantees),
        *time_limits(tenant),
        f"priority up to {tenant.max_priority}" * bool(tenant.max_priority),
        f"only {classes}" * bool(classes),
        f"only in pool {', '.join(tenant.pools)}" * bool(tenant.pools),
        f"only at site {', '.join(tenant.sites)}" * bool(tenant.sites),
        f"spending up to {tenant.monthly_spending_limit} a month" * bool(tenant.monthly_spending_limit),
        "external only" * tenant.external_only,
        f"grace up to {format_seconds(tenant.max_grace.seconds)}" * tenant.HasField("max_grace"),
        *(
            f"user {user.name}: weight {user.weight}" + f", quota {quota_text(user.quota)}" * user.HasField("quota")
            for user in tenant.users
        ),
    )
    return [printable(part) for part in parts if part]


def describe_difference(difference: TenantDifference) -> str:
    before, after = terms(difference.before), terms(difference.after)
    if not difference.HasField("before"):
        return f"+ tenant {difference.after.name}: {'; '.join(after)}"
    if not difference.HasField("after"):
        return f"- tenant {difference.before.name}: {'; '.join(before)}"
    gone, new = (
        "; ".join(part for part in one if part not in other) for one, other in ((before, after), (after, before))
    )
    return f"~ tenant {difference.after.name}: {gone or 'nothing'} -> {new or 'nothing'}"


def _set(quota: Quota) -> set[str]:
    return {field.name for field, _ in quota.ListFields()}
