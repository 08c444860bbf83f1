"""Commands on sign-ins, the identity provider and its groups. People sign in with `rackwise identity login`."""

from pathlib import Path
from typing import Annotated

from rackwise import Client, GroupMapping, IdentityProvider, InvalidArgumentError, PermissionDeniedError
from rackwise._sdk.credentials import read_authority
from rackwise._sdk.identity_calls import role_if_named, role_word
from rackwise._sdk.shapes import duration
from rackwise.errors import missing
from rackwise.facts.names import nearest, quoted
from rackwise.facts.tokens import without_tokens
from rackwise.v1 import credential_pb2
from rackwise.v1 import sign_in_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.files.secrets import read_client_secret
from rackwise_cli.options.shared import DryRun, OnlyTenant, Output
from rackwise_cli.output import Format, local_time, print_json, print_table, show, show_list, warn
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.syntax.values import DURATION
from rackwise_cli.text.sign_in_text import applied_lines, applied_warnings, describe_provider

sign_in = Group("sign-in", "Who is signed in, the identity provider, and its groups. Example: rackwise sign-in")

GroupName = Annotated[str, Argument(metavar="GROUP", help="Exactly as the provider names it.")]
MappedTenant = Annotated[str, Option("--tenant", help="Left out for admin, operator and viewer.")]
_RESET_NAMES = {"ca_file": "ca_pem", "client_secret_file": "client_secret", "scope": "scopes"}
_FLAG_OF_FIELD = {field: f"--{name.replace('_', '-')}" for name, field in _RESET_NAMES.items()}
_FLAG_OF_FIELD |= {"reset_fields": "--clear", "group": "GROUP", "mappings": "the list of mappings"}


@sign_in.command("list")
def list_sign_ins(client: Connected, tenant: OnlyTenant = "", output: Output = Format.TABLE) -> None:
    """List the sign-ins that are in force. Example: rackwise sign-in list --tenant research"""

    def row(each: credential_pb2.Credential) -> tuple[str, ...]:
        role, way = role_word(each.role) + " (held)" * each.held, "browser" if each.sign_in.from_browser else "device"
        times = local_time(each.create_time), local_time(each.sign_in.end_time)
        return each.id, each.holder, role, ",".join(each.sign_in.groups), way, *times

    try:
        response = credential_pb2.ListCredentialsResponse(credentials=client.list_sign_ins(tenant=tenant))
    except PermissionDeniedError as error:
        raise PermissionDeniedError(f"{error.message}\nTo sign in yourself, run `rackwise identity login`.") from None
    show_list(output, response, ("id", "holder", "role", "groups", "flow", "since", "until"), row, "No sign-ins.")


@sign_in.command()
def end(
    client: Connected,
    target: Annotated[str, Argument(metavar="ID|HOLDER", help="See `rackwise sign-in list`.")],
    output: Output = Format.TABLE,
) -> None:
    """End one sign-in, or all of a holder's. Jobs go on. Example: rackwise sign-in end research/ana"""
    response = client.end_sign_ins(target)
    if not response.credentials:
        holders = sorted({each.holder for each in client.list_sign_ins()})
        same_name = [each for each in holders if each.lower().rpartition("/")[2] == target.lower()]
        hint = f"; did you mean {' or '.join(same_name[:3])}?" if same_name else nearest(target, holders)
        raise missing("sign-in", f"no sign-in has the id or holder {quoted(without_tokens(target))}{hint}")
    show(output, response, "\n".join(f"ended {each.id} of {each.holder}" for each in response.credentials))
    if response.unconfirmed_services:
        services = ", ".join(response.unconfirmed_services)
        warn(f"stored, but not confirmed by {services}, where it holds once that reaches attestation again")


@sign_in.command()
def settings(client: Connected, output: Output = Format.TABLE) -> None:
    """Show the identity provider and the groups' mappings. Example: rackwise sign-in settings"""
    response = client.get_sign_in_settings()
    if output is Format.JSON:
        print_json(response)
        return
    stored = response.settings
    without = "There is no identity provider. `rackwise sign-in set` names one."
    print(describe_provider(stored.provider) if stored.HasField("provider") else without, end="\n\n")
    rows = [(each.group, each.tenant, role_word(each.role) + " (held)" * each.held) for each in stored.mappings]
    print_table(("group", "tenant", "role"), rows, "No group is mapped. `rackwise sign-in map` maps one.")
    if response.provider_problem:
        warn(f"sign-ins cannot be checked, and end after max_outage: {response.provider_problem}")


@sign_in.command("set")
def set_provider(
    client: Connected,
    issuer: Annotated[str, Option(metavar="URL", help="The provider's. A new one ends every sign-in.")] = "",
    client_id: Annotated[str, Option(metavar="ID", help="Rackwise's id at the provider.")] = "",
    client_secret_file: Annotated[Path | None, Option(help="Holds its secret; - is the standard input.")] = None,
    scope: Annotated[list[str] | None, Option(help="What to ask for besides openid. It may be repeated.")] = None,
    user_claim: Annotated[str, Option(metavar="CLAIM", help="A person's name; at first preferred_username.")] = "",
    groups_claim: Annotated[str, Option(metavar="CLAIM", help="A person's groups; at first groups.")] = "",
    ca_file: Annotated[Path | None, Option(help="The authority of the provider's TLS certificate.")] = None,
    check_interval: Annotated[
        float | None, Option(value=DURATION, help="How often it is asked about each person; at first 5m.")
    ] = None,
    max_outage: Annotated[
        float | None, Option(value=DURATION, help="How long a sign-in lasts without its answer; at first 12h.")
    ] = None,
    max_age: Annotated[float | None, Option(value=DURATION, help="How long one lasts in all; at first 7d.")] = None,
    clear: Annotated[
        list[str] | None, Option(metavar="FIELD", help="Put one back to its default, such as client-secret.")
    ] = None,
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Name the identity provider, or change what is named and leave the rest.

    Example: rackwise sign-in set --issuer https://login.example.com --client-id gpus --client-secret-file secret
    """
    provider = IdentityProvider(
        issuer=issuer,
        client_id=client_id,
        client_secret=read_client_secret(client_secret_file) if client_secret_file else "",
        scopes=[word for each in scope or () for word in each.replace(",", " ").split()],
        user_claim=user_claim,
        groups_claim=groups_claim,
        ca_pem=read_authority(ca_file) if ca_file else "",
        check_interval=duration(check_interval),
        max_outage=duration(max_outage),
        max_age=duration(max_age),
    )
    if not (provider.ListFields() or clear):
        raise InvalidArgumentError("name what to set, such as --issuer and --client-id")
    resets = [_RESET_NAMES.get(name, name) for name in (each.replace("-", "_") for each in clear or ())]
    request = pb.ApplySignInSettingsRequest(provider=provider, reset_fields=resets, validate_only=dry_run)
    _apply(client, request, output)


@sign_in.command()
def remove(client: Connected, dry_run: DryRun = False, output: Output = Format.TABLE) -> None:
    """Remove the identity provider, which ends every sign-in. Example: rackwise sign-in remove --dry-run"""
    _apply(client, pb.ApplySignInSettingsRequest(remove_provider=True, validate_only=dry_run), output)


@sign_in.command("map")
def map_group(
    client: Connected,
    group: GroupName,
    tenant: MappedTenant = "",
    role: Annotated[str, Option(help="admin, operator, viewer, tenant-admin or, at first, tenant-user.")] = "",
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Let a group's members sign in, in a tenant or over the fleet.

    Example: rackwise sign-in map ml-research --tenant research
    Example: rackwise sign-in map gpu-ops --role operator
    """
    mapping = GroupMapping(group=group, tenant=tenant, role=role_if_named(role))
    _apply(client, pb.ApplySignInSettingsRequest(mappings=[mapping], validate_only=dry_run), output)


@sign_in.command()
def unmap(
    client: Connected,
    group: GroupName,
    tenant: MappedTenant = "",
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Remove a mapping, and end the sign-ins that need it. Example: rackwise sign-in unmap interns --tenant research"""
    removed = [GroupMapping(group=group, tenant=tenant)]
    _apply(client, pb.ApplySignInSettingsRequest(removed_mappings=removed, validate_only=dry_run), output)


@sign_in.command()
def token(client: Connected) -> None:
    """Print a short-lived token of your own sign-in, for another tool. Example: rackwise sign-in token"""
    if (credential := client.who_am_i()).kind != credential_pb2.CREDENTIAL_KIND_SIGN_IN:
        raise missing("own sign-in", f"{credential.holder} is not signed in: run `rackwise identity login`")
    print(client.bearer_token())


def _apply(client: Client, request: pb.ApplySignInSettingsRequest, output: Format) -> None:
    try:
        response, dry_run = client.call(request), request.validate_only
    except InvalidArgumentError as error:
        if not (field := error.metadata.get("field", "")):
            raise
        name = field.rpartition(".")[2]
        flag = _FLAG_OF_FIELD.get(name, f"--{name.replace('_', '-')}")
        raise InvalidArgumentError(flag + error.message.removeprefix(field)) from None
    lines = applied_lines(response, dry_run=dry_run)
    lines = lines or ["The sign-in settings are already so."]
    show(output, response, "\n".join(lines + ["Dry run: nothing was changed."] * dry_run))
    warn(*applied_warnings(response, dry_run=dry_run))
