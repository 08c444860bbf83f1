"""The `identity` commands that keep a sign-in or a token in a context, and forget it."""

import os
import re
import sys
from dataclasses import replace
from getpass import getpass
from itertools import chain, count
from typing import Annotated

from rackwise import Client, InvalidArgumentError, RackwiseError, UnavailableError, UnimplementedError, new_sign_in_key
from rackwise._sdk.contexts import Context, Contexts, contexts_file, editing_contexts, read_contexts
from rackwise._sdk.identity_calls import role_if_named
from rackwise.addresses import split_addresses
from rackwise.facts.names import check_name
from rackwise.facts.sign_in_keys import is_sign_in_key
from rackwise.facts.tokens import read_token
from rackwise.v1.credential_pb2 import WhoAmIResponse
from rackwise_cli.commands.device_flow import sign_in_by_device
from rackwise_cli.connection import RETRY_SECONDS, CaFile, ConnectionOptions, Server, ServiceOptions
from rackwise_cli.options.shared import Output
from rackwise_cli.output import Format, show, warn
from rackwise_cli.syntax import Option, command
from rackwise_cli.text.credential_text import describe

_MAX_TOKEN_CHARS = 1 << 16


@command()
def login(
    ca_file: CaFile = None,
    tenant: Annotated[str, Option(help="Which tenant to sign in to, if your groups give you several.")] = "",
    role: Annotated[str, Option(help="Which role to sign in with, such as operator.")] = "",
    with_provider: Annotated[
        bool | None,
        Option("--with-provider/--with-token", help="Sign in at the identity provider, or give a token."),
    ] = None,
    server: Server = None,
    services: ServiceOptions | None = None,
    output: Output = Format.TABLE,
) -> None:
    """Sign in, or keep a token, in a context, and make that the current one.

    It takes a token that comes on the standard input. Otherwise you sign in at the identity provider, or if the server
    has none, are asked for a token. Without --context, the context is the one that has this server, or a new one with
    its host's name.

    Example: rackwise identity login --context prod --server head:7400 --ca-file ca.pem
    """

    def connect(token: str) -> Client:
        return Client(
            given.server,
            context="" if is_new else given.context,
            inventory=apart.inventory,
            facility=apart.facility,
            attestation=apart.attestation,
            token=token,
            ca_file=ca_file,
            state=given.state_folder,
            retry_seconds=RETRY_SECONDS,
        )

    given, apart = server or ConnectionOptions(), services or ServiceOptions()
    if name := given.context or os.environ.get("RACKWISE_CONTEXT", ""):
        check_name("--context", name)
    is_new = bool(name) and name not in read_contexts().by_name
    if tenant or role:
        if with_provider is False:
            raise InvalidArgumentError("a token has its own tenant and role, so leave out --tenant and --role")
        _check_choice(tenant, role)
        with_provider = True
    piped, credential = "" if with_provider or sys.stdin.isatty() else _piped_token(), None
    if with_provider is not False and not piped.strip():
        with connect(key := new_sign_in_key()) as client:
            if with_provider or _has_provider(client):
                credential = sign_in_by_device(client, key, tenant, role)
            elif not sys.stdin.isatty():
                raise InvalidArgumentError("the input holds no token, and the server has no identity provider")
    if credential is None:
        with connect(read_token(_typed_token() if sys.stdin.isatty() else piped, "the input")) as client:
            credential = client.who_am_i()
    address, found = client.addresses["scheduler"], client.credentials
    own = {service: each for service, each in client.addresses.items() if each != address and service != "node"}
    with editing_contexts() as contexts:
        contexts.current = name = name or found.context or _new_name(contexts, address)
        contexts.by_name[name] = Context(address, token=found.token, ca_pem=found.ca_pem, **own)
    what = "sign-in" if is_sign_in_key(found.token) else "token"
    kept = f"The {what} is kept in {contexts_file()}, and the current context is {name}."
    show(output, WhoAmIResponse(credential=credential), f"You are {describe(credential)}. {kept}")


@command()
def logout(context: Annotated[str, Option(help="Defaults to the one in use.")] = "") -> None:
    """End a context's sign-in, or forget its token, which stays valid. Example: rackwise identity logout"""
    contexts = read_contexts()
    if not (name := context or os.environ.get("RACKWISE_CONTEXT") or contexts.current):
        raise InvalidArgumentError("no context is current: name one with --context; `rackwise contexts` lists them")
    if was_signed_in := is_sign_in_key(contexts.named(name).token):
        _sign_out(name)
    with editing_contexts() as contexts:
        contexts.by_name[name] = replace(contexts.named(name), token="")
    print(f"Context {name}", "is signed out. Your submitted jobs go on." if was_signed_in else "has no token now.")


def _sign_out(context: str) -> None:
    try:
        with Client(context=context, retry_seconds=RETRY_SECONDS) as client:
            client.sign_out()
    except RackwiseError as error:
        if error.reason != "BAD_CREDENTIAL":  # That one has ended already.
            warn(f"its key is forgotten here, but the server has not ended the sign-in: {error.message}")


def _check_choice(tenant: str, role: str) -> None:
    """Raises for a slip, before the person has gone to the trouble of signing in."""
    if tenant:
        check_name("--tenant", tenant)
    role_if_named(role)


def _has_provider(client: Client) -> bool:
    try:
        return bool(client.get_sign_in_options().issuer)
    except (UnimplementedError, UnavailableError) as error:
        if not sys.stdin.isatty():
            raise InvalidArgumentError(f"the input holds no token, and signing in fails: {error.message}") from None
        # A token needs only the scheduler, and not attestation or its address.
        warn(f"cannot ask attestation for an identity provider: {error.message}")
        return False


def _piped_token() -> str:
    return sys.stdin.buffer.read(_MAX_TOKEN_CHARS).replace(b"\0", b"").decode("ascii", "ignore")


def _typed_token() -> str:
    try:
        return getpass("Token: ")
    except EOFError:
        return ""


def _new_name(contexts: Contexts, address: str) -> str:
    host = re.sub(r"[^A-Za-z0-9.-]", "", split_addresses(address)[0].rpartition(":")[0]).lstrip(".-")[:64] or "local"
    names = chain([host], (f"{host}-{number}" for number in count(2)))
    return next(name for name in names if name not in contexts.by_name)
