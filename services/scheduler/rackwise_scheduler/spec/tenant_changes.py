"""Pure rules: what a call would change in the stored tenants."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from rackwise import limits
from rackwise.errors import NotFoundError, invalid_field
from rackwise.facts.gpu_models import model_matches
from rackwise.facts.names import check_count, nearest, quoted
from rackwise.patches import Path, only_fields, patched, paths_by_name
from rackwise.runtime.messages import copy_of
from rackwise.v1 import tenant_pb2 as pb
from rackwise_scheduler.spec.guarantee_terms import guarantees_of
from rackwise_scheduler.spec.jobs import DEFAULT_TENANT
from rackwise_scheduler.spec.tenant_terms import DEFAULT_MAX_GRACE_NS, check_user, read_tenant

_MAX_WARNINGS = 20


def plan_tenants(request: pb.ApplyTenantsRequest, stored: Mapping[str, pb.Tenant]) -> list[pb.TenantDifference]:
    """Raises if any tenant is wrong."""
    check_count("tenants", request.tenants, limits.MAX_TENANTS)
    check_count("removed_names", request.removed_names, limits.MAX_TENANTS)
    paths = paths_by_name(request.resets, pb.Tenant.DESCRIPTOR, {each.name for each in request.tenants})
    given: dict[str, pb.Tenant] = {}
    removed = set(request.removed_names)
    for index, each in enumerate(request.tenants):
        before = stored.get(each.name)
        if request.prune and before:
            before = _restrictions_of(before)
        tenant = _changed(f"tenants[{index}]", before, each, paths.get(each.name, []))
        if tenant.name in given or tenant.name in removed:
            raise invalid_field(f"tenants[{index}].name", f"repeats {tenant.name}")
        tenant.implicit = request.known_only and (tenant.name not in stored or stored[tenant.name].implicit)
        given[tenant.name] = tenant
    removed &= stored.keys()
    if request.prune:
        # The default tenant cannot go, so removing it would only lift its limits.
        removed |= stored.keys() - given.keys() - {DEFAULT_TENANT}
    if given.keys() - stored.keys():
        check_count("tenants, with those already set,", (stored.keys() | given.keys()) - removed, limits.MAX_TENANTS)
    differences = [
        pb.TenantDifference(before=stored.get(name), after=tenant)
        for name, tenant in given.items()
        if tenant != stored.get(name)
    ]
    return differences + [pb.TenantDifference(before=stored[name]) for name in sorted(removed)]


def with_user(tenant: pb.Tenant, request: pb.SetTenantUserRequest) -> pb.Tenant:
    user = request.user
    check_user("user", user)
    if request.remove:
        return _changed("tenant", tenant, pb.Tenant(name=tenant.name), [("users", user.name)])
    paths = paths_by_name(request.resets, pb.TenantUser.DESCRIPTOR, {user.name}).get(user.name, [])
    resets = [("users", user.name, *path) for path in paths]
    return _changed("tenant", tenant, pb.Tenant(name=tenant.name, users=[user]), resets)


def check_pools_exist(tenants: Sequence[pb.Tenant], pools: Collection[str]) -> None:
    for tenant in tenants:
        for what, names in (("confined to", tenant.pools), ("guaranteed GPUs of", guarantees_of(tenant))):
            for name in names:
                if name not in pools:
                    raise NotFoundError(
                        f"tenant {tenant.name} cannot be {what} pool {name}, which does not exist{nearest(name, pools)}"
                    )


def absent_from_fleet(tenants: Iterable[pb.Tenant], models: Collection[str], sites: Collection[str]) -> list[str]:
    """Warnings about models and sites that the fleet may yet get."""

    def warnings(tenant: pb.Tenant) -> Iterator[str]:
        for quota in (tenant.quota, tenant.user_quota, *(user.quota for user in tenant.users)):
            for name in sorted(quota.gpu_milli_by_model):
                if not any(model_matches(name, model) for model in models):
                    yield f"tenant {tenant.name} has a quota for {quoted(name)}, which matches no model in the fleet"
        for site in tenant.sites:
            if site not in sites:
                yield f"tenant {tenant.name} is confined to site {site}, which has no node{nearest(site, sites)}"

    return list(islice((warning for tenant in tenants for warning in warnings(tenant)), _MAX_WARNINGS))


def like_others(differences: Iterable[pb.TenantDifference], stored: Iterable[str]) -> list[str]:
    """Warnings about new tenants whose names differ from a stored one's only in case."""
    by_lower = {name.lower(): name for name in stored}
    new = (each.after.name for each in differences if not each.HasField("before"))
    return [
        f"tenant {name} is new, since case matters in a name; did you mean {by_lower[name.lower()]}?"
        for name in new
        if name.lower() in by_lower
    ][:_MAX_WARNINGS]


def _restrictions_of(stored: pb.Tenant) -> pb.Tenant:
    """What pruning leaves of a tenant: all that gives it less than the default, which only a reset lifts."""
    kept = copy_of(stored)
    kept.weight, kept.max_priority = 0, min(stored.max_priority, 0)
    if stored.max_grace.ToNanoseconds() >= DEFAULT_MAX_GRACE_NS:
        kept.ClearField("max_grace")
    del kept.users[:]
    kept.users.extend(only_fields(user, ("name", "quota")) for user in stored.users if user.HasField("quota"))
    return kept


def _changed(field: str, stored: pb.Tenant | None, given: pb.Tenant, resets: Sequence[Path]) -> pb.Tenant:
    read_tenant(field, given)  # First, so that an error points into the request.
    kept = patched(stored, pb.Tenant(), resets)
    if stored is not None and stored.suspended and ("suspended",) not in resets:
        kept.suspended, kept.suspension_reason = True, stored.suspension_reason
    # A user's own quota takes the place of user_quota, so one that began empty would lift what it left out.
    user_quota = patched(kept.user_quota, given.user_quota)
    with_own = {user.name for user in kept.users if user.HasField("quota")}
    new_quotas = [
        pb.TenantUser(name=user.name, quota=user_quota)
        for user in given.users
        if user.HasField("quota") and user.name not in with_own
    ]
    kept = patched(kept, pb.Tenant(users=new_quotas))
    within_quotas = [path for path in resets if path[:1] == ("users",) and len(path) > 3]
    return read_tenant(field, patched(kept, given, within_quotas))
