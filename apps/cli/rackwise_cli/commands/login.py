"""The `identity` commands that keep a token in a context, and forget it."""

import os
import re
import sys
from dataclasses import replace
from getpass import getpass
from itertools import chain, count
from typing import Annotated

from rackwise import Client, InvalidArgumentError
from rackwise._sdk.contexts import Context, Contexts, contexts_file, editing_contexts, read_contexts
from rackwise.addresses import split_addresses
from rackwise.facts.names import check_name
from rackwise.facts.tokens import read_token
from rackwise.v1.credential_pb2 import WhoAmIResponse
from rackwise_cli.connection import RETRY_SECONDS, CaFile, ConnectionOptions, Server, ServiceOptions
from rackwise_cli.options.shared import Output
from rackwise_cli.output import Format, show
from rackwise_cli.syntax import Option, command
from rackwise_cli.text.credential_text import describe

_MAX_TOKEN_CHARS = 1 << 16


@command()
def login(
    ca_file: CaFile = None, server: Server = None, services: ServiceOptions | None = None, output: Output = Format.TABLE
) -> None:
    """Keep a token in a context, and make that the current one.

    The token is asked for, or read from the standard input. Without --context, the context is the one that has this
    server, or a new one with its host's name.

    Example: rackwise identity login --context prod --server head:7400 --ca-file ca.pem
    """
    given, apart = server or ConnectionOptions(), services or ServiceOptions()
    if name := given.context or os.environ.get("RACKWISE_CONTEXT", ""):
        check_name("--context", name)
    is_new = bool(name) and name not in read_contexts().by_name
    with Client(
        given.server,
        context="" if is_new else given.context,
        inventory=apart.inventory,
        facility=apart.facility,
        attestation=apart.attestation,
        token=read_token(_typed_token(), "the input"),
        ca_file=ca_file,
        state=given.state_folder,
        retry_seconds=RETRY_SECONDS,
    ) as client:
        credential = client.who_am_i()
    address, found = client.addresses["scheduler"], client.credentials
    own = {service: each for service, each in client.addresses.items() if each != address and service != "node"}
    with editing_contexts() as contexts:
        contexts.current = name = name or found.context or _new_name(contexts, address)
        contexts.by_name[name] = Context(address, token=found.token, ca_pem=found.ca_pem, **own)
    kept = f"The token is kept in {contexts_file()}, and the current context is {name}."
    show(output, WhoAmIResponse(credential=credential), f"You are {describe(credential)}. {kept}")


@command()
def logout(context: Annotated[str, Option(help="Defaults to the one in use.")] = "") -> None:
    """Forget a context's token, which stays valid until revoked. Example: rackwise identity logout"""
    with editing_contexts() as contexts:
        if not (name := context or os.environ.get("RACKWISE_CONTEXT") or contexts.current):
            raise InvalidArgumentError("no context is current: name one with --context; `rackwise contexts` lists them")
        contexts.by_name[name] = replace(contexts.named(name), token="")
    print(f"Context {name} has no token now.")


def _typed_token() -> str:
    try:
        if sys.stdin.isatty():
            return getpass("Token: ")
    except EOFError:
        return ""
    return sys.stdin.buffer.read(_MAX_TOKEN_CHARS).replace(b"\0", b"").decode("ascii", "ignore")


def _new_name(contexts: Contexts, address: str) -> str:
    host = re.sub(r"[^A-Za-z0-9.-]", "", split_addresses(address)[0].rpartition(":")[0]).lstrip(".-")[:64] or "local"
    names = chain([host], (f"{host}-{number}" for number in count(2)))
    return next(name for name in names if name not in contexts.by_name)
