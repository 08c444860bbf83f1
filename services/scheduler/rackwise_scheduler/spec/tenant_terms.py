"""Pure rules: what a tenant may be, and what its jobs may ask."""

import re

from rackwise import limits
from rackwise.errors import PermissionDeniedError, invalid_field
from rackwise.facts.domains import check_location
from rackwise.facts.names import check_id, check_labels, check_name, check_range, check_text, quoted
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.durations import duration_ns
from rackwise.v1 import tenant_pb2 as pb
from rackwise.v1.job_pb2 import WORKLOAD_CLASS_INTERACTIVE, Job, WorkloadClass
from rackwise_scheduler.admission import Quota, TenantTerms
from rackwise_scheduler.planner import DEFAULT_POOL
from rackwise_scheduler.spec.guarantee_terms import check_by_model, read_guarantees
from rackwise_scheduler.spec.time_limits import check_time_limits

DEFAULT_MAX_GRACE_NS = 3600 * 10**9
# A third decimal would let "1.500" through, which is 1500 in some countries.
_MONEY = re.compile(r"[0-9]{1,15}(\.[0-9]{1,2})?")


def read_tenant(field: str, given: pb.Tenant) -> pb.Tenant:
    """With its defaults filled in, and its lists in order."""
    tenant = copy_of(given)
    tenant.DiscardUnknownFields()
    check_name(f"{field}.name", tenant.name)
    check_range(f"{field}.weight", tenant.weight, limits.MAX_WEIGHT)
    tenant.weight = tenant.weight or 1
    _check_quota(f"{field}.quota", tenant.quota)
    _check_quota(f"{field}.user_quota", tenant.user_quota)
    names: set[str] = set()
    for index, user in enumerate(tenant.users):
        check_user(f"{field}.users[{index}]", user)
        if user.name in names:
            raise invalid_field(f"{field}.users[{index}].name", f"repeats {quoted(user.name)}")
        names.add(user.name)
        user.weight = user.weight or 1
    tenant.users.sort(key=lambda user: user.name)
    if not set(tenant.classes) <= set(WorkloadClass.values()[1:]):
        raise invalid_field(f"{field}.classes", "holds a value that is no class")
    tenant.classes[:] = sorted(set(tenant.classes))
    duration_ns(f"{field}.max_grace", tenant.max_grace)
    check_time_limits(field, tenant)
    read_guarantees(f"{field}.guarantees", tenant)
    if tenant.monthly_spending_limit and not _MONEY.fullmatch(tenant.monthly_spending_limit):
        problem = f"is {quoted(tenant.monthly_spending_limit)}, but must be a plain decimal such as 1500 or 99.50"
        raise invalid_field(f"{field}.monthly_spending_limit", problem)
    check_text(f"{field}.suspension_reason", tenant.suspension_reason)
    if not tenant.suspended:
        tenant.ClearField("suspension_reason")
    for name in tenant.pools:
        check_name(f"{field}.pools", name)
    for site in tenant.sites:
        check_labels(f"{field}.sites", {"site": site})
        check_location(f"{field}.sites", {"site": site})
        if not site:
            raise invalid_field(f"{field}.sites", "holds an empty name")
    tenant.pools[:], tenant.sites[:] = list(dict.fromkeys(tenant.pools)), sorted(set(tenant.sites))
    if (size := tenant.ByteSize()) > limits.MAX_TENANT_BYTES:
        raise invalid_field(field, f"has {size} bytes; the limit is {limits.MAX_TENANT_BYTES}")
    return tenant


def check_user(field: str, user: pb.TenantUser) -> None:
    check_id(f"{field}.name", user.name)
    check_range(f"{field}.weight", user.weight, limits.MAX_WEIGHT)
    _check_quota(f"{field}.quota", user.quota)


def terms_of(tenant: pb.Tenant) -> TenantTerms:
    return TenantTerms(
        tenant.weight,
        _quota(tenant.quota) if tenant.HasField("quota") else None,
        _quota(tenant.user_quota) if tenant.HasField("user_quota") else None,
        {user.name: _quota(user.quota) for user in tenant.users if user.HasField("quota")},
        {user.name: user.weight for user in tenant.users},
        suspended=tenant.suspended,
        pools=frozenset(tenant.pools),
        sites=frozenset(tenant.sites),
    )


def entitled(job: Job, tenant: pb.Tenant, *, own_caller: bool) -> Job:
    """With what the tenant's terms fill in. Raises if the tenant's own caller asks for more than it was given."""
    if (tenant.external_only and not job.external) or (tenant.classes and not job.workload_class):
        job = copy_of(job)
        job.external |= tenant.external_only
        job.workload_class = job.workload_class or min(tenant.classes, default=WORKLOAD_CLASS_INTERACTIVE)
    if tenant.pools and not job.pool and DEFAULT_POOL not in tenant.pools:
        job = copy_of(job)
        job.pool = tenant.pools[0]
    if not own_caller:
        return job
    if job.priority > tenant.max_priority:
        raise _not_given(tenant, "priority", f"a priority above {tenant.max_priority}, and the job has {job.priority}")
    if tenant.classes and job.workload_class not in tenant.classes:
        raise _not_given(tenant, "workload_class", f"any class but {WorkloadClass.Name(tenant.classes[0])}")
    most_ns = tenant.max_grace.ToNanoseconds() if tenant.HasField("max_grace") else DEFAULT_MAX_GRACE_NS
    if duration_ns("job.grace", job.grace) > most_ns:
        raise _not_given(tenant, "grace", f"a grace above {most_ns / 10**9:g} s")
    return job


def require_may_start(tenant: pb.Tenant, pool: str) -> None:
    """Binds operators too, since it is about the tenant and not about who asks."""
    if tenant.suspended:
        why = f": {tenant.suspension_reason}" * bool(tenant.suspension_reason)
        raise PermissionDeniedError(f"tenant {tenant.name} is suspended{why}", reason="TENANT_SUSPENDED")
    if tenant.pools and pool not in tenant.pools:
        raise _not_given(tenant, "pool", f"pool {pool}, but only {', '.join(tenant.pools)}")


def _not_given(tenant: pb.Tenant, field: str, what: str) -> PermissionDeniedError:
    return PermissionDeniedError(
        f"tenant {tenant.name} may not use {what}", reason="NOT_ENTITLED", metadata={"field": f"job.{field}"}
    )


def _check_quota(field: str, quota: pb.Quota) -> None:
    for name in ("gpu_milli", "memory_mib", "watts"):
        check_range(f"{field}.{name}", getattr(quota, name), limits.MAX_AMOUNT_ASKED)
    check_by_model(f"{field}.gpu_milli_by_model", quota.gpu_milli_by_model)


def _quota(quota: pb.Quota) -> Quota:
    return Quota(
        quota.gpu_milli if quota.HasField("gpu_milli") else None,
        dict(sorted(quota.gpu_milli_by_model.items())),
        quota.memory_mib if quota.HasField("memory_mib") else None,
        quota.watts if quota.HasField("watts") else None,
    )
