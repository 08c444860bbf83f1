"""Commands that show tenants against their quotas, and change them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

from rackwise import Client, FailedPreconditionError, FieldReset, InvalidArgumentError, NotFoundError
from rackwise.facts.names import nearest, quoted
from rackwise.v1 import tenant_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import DryRun, Output, Reason
from rackwise_cli.options.tenant import ShareOptions, TenantOptions
from rackwise_cli.output import Format, print_json, print_table, show, show_list, warn
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.syntax.values import NARROWING
from rackwise_cli.text import tenant_text

tenants = Group("tenants", "Tenants and their users: quotas, guarantees, weights and use. Example: rackwise tenants")

Name = Annotated[str, Argument(metavar="TENANT", help="The tenant's name.")]
User = Annotated[str | None, Option(value=NARROWING, help="Change this user of it instead.")]


@tenants.command("list")
def list_tenants(client: Connected, output: Output = Format.TABLE) -> None:
    """List the tenants against their quotas and guarantees. Example: rackwise tenants list"""

    def row(status: pb.TenantStatus) -> tuple[object, ...]:
        name, use = status.tenant.name + " (suspended)" * status.tenant.suspended, status.use
        others = (text(status) for text in more.values())
        return name, status.tenant.weight, *tenant_text.use_cells(use, status.tenant.quota), *others

    response, more = (
        pb.ListTenantsResponse(tenants=client.list_tenants()),
        dict[str, Callable[[pb.TenantStatus], str]](),
    )
    if any(each.guarantees for each in response.tenants):
        more |= {"guaranteed": tenant_text.guaranteed, "borrowing": tenant_text.borrowed}
    if any(each.tenant.monthly_spending_limit for each in response.tenants):
        more["spent"] = tenant_text.spent
    columns = ("tenant", "weight", *tenant_text.USE_COLUMNS, *more)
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
    if borrowed := tenant_text.borrowed(status):
        print(f"\nGPUs that it borrows: {borrowed}")
    if spent := tenant_text.spent(status):
        print(f"\nSpent this month: {spent}")
    if name not in known:
        warn(f"tenant {name} has no terms of its own, and no job{nearest(name, known)}")


@tenants.command("set")
def set_tenant(
    client: Connected,
    name: Name,
    share: ShareOptions,
    terms: TenantOptions,
    user: User = None,
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Make a tenant, or change the terms that are named and leave the rest.

    Example: rackwise tenants set acme --guaranteed-gpus 8 --max-gpus 16 --max-model-gpus H100=8
    """
    before, (quota, lifted) = _status(client, name).tenant, share.quota()
    resets = [FieldReset(name=user or name, path=["quota", *path]) for path in lifted]
    tenant, paths = terms.changes(before)
    if user and paths:
        raise InvalidArgumentError("a user has only --weight and a quota; the other terms are its tenant's")
    if user:
        own = pb.TenantUser(name=user, weight=share.weight or 0, quota=quota)
        after = client.set_tenant_user(own, tenant=name, resets=resets, validate_only=dry_run)
        _show_change(output, before, after, dry_run=dry_run)
        return
    tenant.MergeFrom(pb.Tenant(weight=share.weight or 0, quota=quota))
    resets += [FieldReset(name=name, path=path) for path in paths]
    _show(output, client.apply_tenants([tenant], resets=resets, validate_only=dry_run), dry_run=dry_run)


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


def _show_change(output: Format, before: pb.Tenant, after: pb.Tenant, *, dry_run: bool = False) -> None:
    differences = [pb.TenantDifference(before=before, after=after)] * (after != before)
    _show(output, pb.ApplyTenantsResponse(differences=differences), dry_run=dry_run)


def _show(output: Format, response: pb.ApplyTenantsResponse, *, dry_run: bool = False) -> None:
    lines = [*map(tenant_text.describe_difference, response.differences)] or ["Nothing changed."]
    show(output, response, "\n".join(lines + ["Dry run: nothing was changed."] * dry_run))
    warn(*response.warnings)
