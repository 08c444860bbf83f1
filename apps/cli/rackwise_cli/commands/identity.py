"""Commands on tokens and certificates."""

import sys
from typing import Annotated

from rackwise import Client, InvalidArgumentError, PermissionDeniedError
from rackwise._sdk.identity_calls import role_word
from rackwise.errors import missing
from rackwise.facts.names import nearest, quoted
from rackwise.text import enum_word
from rackwise.v1 import credential_pb2 as pb
from rackwise_cli.commands import login
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import OnlyTenant, Output
from rackwise_cli.output import Format, local_time, show, show_list, warn
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.syntax.values import DURATION
from rackwise_cli.text.credential_text import describe, expiry

identity = Group("identity", "Who may call: tokens, join tokens and your own login. Example: rackwise identity whoami")

Role = Annotated[str, Option(help="admin, operator, viewer, tenant-admin or tenant-user.")]


@identity.command()
def whoami(client: Connected, output: Output = Format.TABLE) -> None:
    """Say who the server takes you for. Example: rackwise identity whoami"""
    credential = client.who_am_i()
    show(output, pb.WhoAmIResponse(credential=credential), describe(credential))


@identity.command()
def token(
    client: Connected,
    name: Annotated[str, Argument(help="The person or program that will hold it.")],
    role: Role = "tenant-user",
    tenant: Annotated[str, Option(help="For a tenant's admin or user.")] = "",
    lifetime: Annotated[float, Option(value=DURATION, help="Such as 12h, or 0 for no end.")] = 90 * 86400,
    output: Output = Format.TABLE,
) -> None:
    """Make a token, and print it this once. Example: rackwise identity token ana --tenant research"""
    response = client.create_token(name, role, tenant=tenant, lifetime=lifetime)
    show(output, response, response.token)
    _tell(f"Made {response.credential.id} for {describe(response.credential)}. It is not shown again.")


@identity.command("join-token")
def join_token(
    client: Connected,
    nodes: Annotated[list[str] | None, Argument(metavar="NODE", help="The node's name.")] = None,
    service: Annotated[str, Option(help="inventory, facility or scheduler, in place of a node.")] = "",
    lifetime: Annotated[float, Option(value=DURATION, help="How long it can be used; at most 7d.")] = 600,
    output: Output = Format.TABLE,
) -> None:
    """Make a token with which one host joins, once. Example: rackwise identity join-token r01-n1"""
    response = client.create_join_token(nodes or (), service=service, lifetime=lifetime)
    show(output, response, response.join_token)
    until = local_time(response.credential.expire_time)
    _tell(f"Until {until}, on that host: rackwise serve {service or 'node'} --server ADDRESS --join-token TOKEN")


@identity.command("list")
def list_credentials(
    client: Connected,
    role: Annotated[str, Option(help="Only this role, such as node.")] = "",
    tenant: OnlyTenant = "",
    output: Output = Format.TABLE,
) -> None:
    """List the credentials that are in force. Example: rackwise identity list --role node"""

    def row(each: pb.Credential) -> tuple[str, ...]:
        kind = enum_word(each, "kind") + " (held)" * each.held
        return each.id, each.holder, role_word(each.role), kind, expiry(each), each.creator

    response = pb.ListCredentialsResponse(credentials=client.list_credentials(role=role, tenant=tenant))
    show_list(output, response, ("id", "holder", "role", "kind", "expires", "made by"), row, "No credentials.")


@identity.command()
def revoke(
    client: Connected,
    target: Annotated[str, Argument(metavar="ID|HOLDER|TOKEN", help="See `rackwise identity list`.")],
    keep_issued: Annotated[bool, Option("--keep-issued", help="Spare the tokens that were made with it.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """End credentials, and the tokens made with them. Example: rackwise identity revoke research/ana"""
    response = client.revoke_credentials(target, keep_issued=keep_issued)
    if not response.credentials:
        raise missing(
            "credential", f"no credential in force has the id or holder {quoted(target)}{_hint(client, target)}"
        )
    show(output, response, "\n".join(f"revoked {each.id} of {each.holder}" for each in response.credentials))
    if response.unconfirmed_services:
        services = ", ".join(response.unconfirmed_services)
        warn(f"stored, but not confirmed by {services}, where it holds once that reaches attestation again")


@identity.command()
def confirm(
    client: Connected,
    targets: Annotated[list[str] | None, Argument(metavar="ID|HOLDER", help="See `rackwise identity list`.")] = None,
    everything: Annotated[bool, Option("--all", help="Every held token. Revoke the bad ones first.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Let tokens work again after a backup was restored. Example: rackwise identity confirm research/ana"""
    if everything == bool(targets):
        raise InvalidArgumentError("name the tokens to confirm, or give --all")
    response = client.confirm_tokens(targets or (), all=everything)
    lines = [f"confirmed {each.id} of {each.holder}" for each in response.credentials]
    show(output, response, "\n".join(lines) or "None of them is held.")


identity.add_command(login.login)
identity.add_command(login.logout)


def _hint(client: Client, target: str) -> str:
    """A tenant's holder is TENANT/NAME, and the name alone is the likeliest slip."""
    try:
        holders = sorted({each.holder for each in client.list_credentials()})
    except PermissionDeniedError:
        return ""
    same_name = [each for each in holders if each.lower().rpartition("/")[2] == target.lower()]
    return f"; did you mean {' or '.join(same_name[:3])}?" if same_name else nearest(target, holders)


def _tell(text: str) -> None:
    """Standard output has only the secret, for scripts."""
    print(text, file=sys.stderr)
