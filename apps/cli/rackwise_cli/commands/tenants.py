"""Commands that show tenants against their quotas, and change them."""

from contextlib import suppress
from typing import Annotated, Any

from rackwise import Client, FailedPreconditionError, FieldReset, InvalidArgumentError, NotFoundError
from rackwise.facts.names import check_range, nearest, quoted
from rackwise.limits import MAX_AMOUNT_ASKED, MAX_WEIGHT
from rackwise.v1 import tenant_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import Output, Reason, pairs, unless_lifted
from rackwise_cli.output import Format, print_json, print_table, show, show_list, warn
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.syntax.values import GPUS, NARROWING, NO_LIMIT, POWER, SIZE, or_none
from rackwise_cli.text import tenant_text

tenants = Group("tenants", "Tenants and their users: quotas, weights and use. Example: rackwise tenants")

Name = Annotated[str, Argument(metavar="TENANT", help="The tenant's name.")]
User = Annotated[str | None, Option(value=NARROWING, help="Change this user of it instead.")]


@tenants.command("list")
def list_tenants(client: Connected, output: Output = Format.TABLE) -> None:
    """List the tenants against their quotas. Example: rackwise tenants list"""

    def row(status: pb.TenantStatus) -> tuple[object, ...]:
        name = status.tenant.name + " (suspended)" * status.tenant.suspended
        return name, status.tenant.weight, *tenant_text.use_cells(status.use, status.tenant.quota)

    response = pb.ListTenantsResponse(tenants=client.list_tenants())
    columns = ("tenant", "weight", *tenant_text.USE_COLUMNS)
    show_list(output, response, columns, row, "No tenant is set, and none has a job.")


@tenants.command("show")
def show_tenant(client: Connected, name: Name, output: Output = Format.TABLE) -> None:
    """Show one tenant's terms, and its users against their quotas. Example: rackwise tenants show acme"""
    status, known = _status(client, name), [each.tenant.name for each in client.list_tenants()]
    if output is Format.JSON:
        print_json(status)
        return
    tenant, listed = status.tenant, {user.name: user for user in status.tenant.users}
    print(f"{tenant.name}: {'; '.join(part for part in tenant_text.terms(tenant) if not part.startswith('user '))}\n")
    rows: list[list[object]] = [["(all)", "", *tenant_text.use_cells(status.use, tenant.quota)]]
    for user_name in sorted({*listed, *status.use_by_user}):
        user = listed.get(user_name) or pb.TenantUser(weight=1)
        quota = user.quota if user.HasField("quota") else tenant.user_quota
        rows.append([user_name, user.weight, *tenant_text.use_cells(status.use_by_user[user_name], quota)])
    print_table(("user", "weight", *tenant_text.USE_COLUMNS), rows)
    if name not in known:
        warn(f"tenant {name} has no terms of its own, and no job{nearest(name, known)}")


@tenants.command("set")
def set_tenant(
    client: Connected,
    name: Name,
    user: User = None,
    weight: Annotated[int | None, Option(min=1, max=MAX_WEIGHT, help="Its share when jobs wait.")] = None,
    gpus: Annotated[
        int | None, Option("--max-gpus", value=or_none(GPUS), help="A quota of GPUs, such as 8 or 0.5; or none.")
    ] = None,
    model: Annotated[
        list[str] | None,
        Option("--max-model-gpus", metavar="MODEL=GPUS", help="A quota of one model, such as H100=2; repeat it."),
    ] = None,
    memory: Annotated[
        int | None, Option("--max-memory", value=or_none(SIZE), help="A quota of GPU memory, such as 320GiB; or none.")
    ] = None,
    power: Annotated[
        int | None, Option("--max-power", value=or_none(POWER), help="A quota of power, such as 10kW; or none.")
    ] = None,
    monthly_spending_limit: Annotated[
        str | None, Option(metavar="AMOUNT", value=NARROWING, help="Past this cost, new work is refused; or none.")
    ] = None,
    max_priority: Annotated[
        int | None, Option(min=-(2**31), max=2**31 - 1, help="The highest that its own callers may use.")
    ] = None,
    external_only: Annotated[
        bool | None, Option("--external-only/--no-external-only", help="All its jobs are outside work.")
    ] = None,
    pools: Annotated[
        list[str] | None, Option("--pool", metavar="POOL", value=NARROWING, help="Confine it to this; repeat it.")
    ] = None,
    sites: Annotated[
        list[str] | None, Option("--site", metavar="SITE", value=NARROWING, help="Confine it to this; repeat it.")
    ] = None,
    any_pool: Annotated[bool, Option("--any-pool", help="Lift its --pool.")] = False,
    any_site: Annotated[bool, Option("--any-site", help="Lift its --site.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Make a tenant, or change the terms that are named and leave the rest.

    Example: rackwise tenants set acme --max-gpus 16 --max-model-gpus H100=8 --max-power 20kW
    """
    terms: dict[str, Any] = {"max_priority": max_priority, "external_only": external_only}
    terms["monthly_spending_limit"] = "" if monthly_spending_limit == "none" else monthly_spending_limit
    terms["pools"] = unless_lifted("pool", _names("--pool", pools), [], lifted=any_pool)
    terms["sites"] = unless_lifted("site", _names("--site", sites), [], lifted=any_site)
    if user and any(each is not None for each in terms.values()):
        raise InvalidArgumentError("--max-priority, --external-only, --pool and --site are a tenant's, not a user's")
    quota, lifted = _quota_changes(gpus, pairs("--max-model-gpus", model), memory, power)
    resets = [FieldReset(name=user or name, path=["quota", *path]) for path in lifted]
    before = _status(client, name).tenant
    if user:
        own = pb.TenantUser(name=user, weight=weight or 0, quota=quota)
        _show_change(output, before, client.set_tenant_user(own, tenant=name, resets=resets))
        return
    resets += [FieldReset(name=name, path=[field]) for field, value in terms.items() if value is not None]
    tenant = pb.Tenant(name=name, weight=weight or 0, quota=quota, **terms)
    _show(output, client.apply_tenants([tenant], resets=resets))


@tenants.command()
def suspend(
    client: Connected,
    name: Name,
    reason: Reason = "",
    evict: Annotated[bool, Option("--evict", help="Also evict its running jobs, with their grace.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Grant a tenant nothing new. Its queued jobs wait. Example: rackwise tenants suspend acme --reason unpaid"""
    _require_listed(client, name)
    _show(output, client.suspend_tenant(name, reason=reason))
    running = list(client.list_allocations(tenant=name, states=[ALLOCATION_STATE_ACTIVE])) if evict else []
    for allocation in running:
        client.evict(allocation, reason="its tenant was suspended" + f": {reason}" * bool(reason))
    if running and output is not Format.JSON:
        print(f"Evicting {len(running)} job{'s' * (len(running) > 1)}.")


@tenants.command()
def resume(client: Connected, name: Name, output: Output = Format.TABLE) -> None:
    """End a tenant's suspension. Example: rackwise tenants resume acme"""
    _require_listed(client, name)
    _show(output, client.resume_tenant(name))


@tenants.command()
def remove(
    client: Connected,
    name: Name,
    user: User = None,
    force: Annotated[bool, Option("--force", help="Also end its tokens, jobs and reservations.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Remove a tenant, or a user's own terms. Example: rackwise tenants remove acme --user ana"""
    if user:
        before = _status(client, name).tenant
        _show_change(output, before, client.set_tenant_user(pb.TenantUser(name=user), tenant=name, remove=True))
        return
    response = client.apply_tenants([], remove=name, force=force)
    if not response.differences:
        known = [each.tenant.name for each in client.list_tenants() if each.tenant.name != name]
        raise NotFoundError(f"there is no tenant {quoted(name)} to remove{nearest(name, known)}")
    _show(output, response)


def _names(flag: str, given: list[str] | None) -> list[str] | None:
    if given is None:
        return None
    if not (names := [name.strip() for each in given for name in each.split(",") if name.strip()]):
        raise InvalidArgumentError(f"{flag} is {quoted(given[0])}, which has no name")
    return names


def _require_listed(client: Client, name: str) -> None:
    """Until a tenant is set the scheduler takes any name, and would suspend a mistyped one."""
    known = {each.tenant.name for each in client.list_tenants()} | {"default"}
    if name not in known:
        with suppress(FailedPreconditionError):  # With --insecure there are no tokens.
            known.update(each.tenant for each in client.list_credentials(tenant=name))
    if name not in known:
        raise NotFoundError(f"there is no tenant {quoted(name)}{nearest(name, known)}")


def _status(client: Client, name: str) -> pb.TenantStatus:
    if not name:
        raise InvalidArgumentError("TENANT is empty")
    return next(iter(client.list_tenants(tenant=name)))


def _quota_changes(
    gpus: int | None, models: dict[str, str], memory: int | None, power: int | None
) -> tuple[pb.Quota | None, list[tuple[str, ...]]]:
    """The limits to set, and the paths of those to lift."""
    quota, lifted = pb.Quota(), list[tuple[str, ...]]()
    for flag, field, limit in (
        ("--max-gpus", "gpu_milli", gpus),
        ("--max-memory", "memory_mib", memory),
        ("--max-power", "watts", power),
    ):
        if limit == NO_LIMIT:
            lifted.append((field,))
        elif limit is not None:
            check_range(flag, limit, MAX_AMOUNT_ASKED)
            setattr(quota, field, limit)
    for model, text in models.items():
        if (milli := or_none(GPUS).of("--max-model-gpus", text)) == NO_LIMIT:
            lifted.append(("gpu_milli_by_model", model))
        else:
            check_range("--max-model-gpus", milli, MAX_AMOUNT_ASKED)
            quota.gpu_milli_by_model[model] = milli
    return quota if lifted or quota.ListFields() else None, lifted


def _show_change(output: Format, before: pb.Tenant, after: pb.Tenant) -> None:
    differences = [pb.TenantDifference(before=before, after=after)] * (after != before)
    _show(output, pb.ApplyTenantsResponse(differences=differences))


def _show(output: Format, response: pb.ApplyTenantsResponse) -> None:
    lines = map(tenant_text.describe_difference, response.differences)
    show(output, response, "\n".join(lines) or "Nothing changed.")
    warn(*response.warnings)
