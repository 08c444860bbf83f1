"""Commands for the saved servers. `rackwise identity login` makes one with a token."""

import json
import os
from dataclasses import replace
from typing import Annotated

from rackwise import InvalidArgumentError
from rackwise._sdk.contexts import Context, Contexts, editing_contexts, read_contexts
from rackwise._sdk.credentials import read_authority
from rackwise_cli.connection import CaFile, ServiceOptions
from rackwise_cli.output import Format, print_table, printable, warn
from rackwise_cli.syntax import Argument, Group, Option

contexts = Group("contexts", "Saved servers, with their addresses and your token. Example: rackwise contexts")

Name = Annotated[str, Argument(metavar="CONTEXT", help="The context's name.")]
Output = Annotated[Format, Option("--output", "-o", help="The JSON holds no token.")]
_APART = ("inventory", "facility", "attestation")


@contexts.command("list")
def list_contexts(output: Output = Format.TABLE) -> None:
    """List the contexts, and mark the current one. Example: rackwise contexts list"""
    contexts = read_contexts()
    found = [_summary(contexts, name) for name in sorted(contexts.by_name)]
    if output is Format.JSON:
        print(json.dumps({"contexts": found}, indent=2))
        return
    rows = [("*" if each["current"] else " ", each["name"], each["server"], _yes(each["hasToken"])) for each in found]
    print_table(("current", "name", "server", "token"), rows, "No contexts. `rackwise identity login` makes one.")


@contexts.command()
def show(
    name: Annotated[str, Argument(metavar="CONTEXT", help="Defaults to the one in use.")] = "",
    output: Output = Format.TABLE,
) -> None:
    """Show one context's addresses. Example: rackwise contexts show prod"""
    contexts = read_contexts()
    if not (name := name or os.environ.get("RACKWISE_CONTEXT") or contexts.current):
        raise InvalidArgumentError("no context is current: name one, or choose one with `rackwise contexts use NAME`")
    _print_context(contexts, name, output)


@contexts.command()
def use(
    name: Annotated[str, Argument(metavar="CONTEXT", help="The one that later commands call.")] = "",
    none: Annotated[bool, Option("--none", help="Use none, and so call this host's own server.")] = False,
) -> None:
    """Choose the current context. Example: rackwise contexts use prod"""
    if bool(name) == none:
        raise InvalidArgumentError("give either a context, which `rackwise contexts` lists, or --none")
    with editing_contexts() as contexts:
        server, contexts.current = name and contexts.named(name).server, name
    print(printable(f"Commands now call {name}, at {server}." if name else "No context is current."))
    for variable in ("RACKWISE_CONTEXT", "RACKWISE_SERVER"):
        if os.environ.get(variable):
            warn(f"{variable} is set, and wins over the current context until you unset it")


@contexts.command("set")
def set_context(
    name: Name,
    server: Annotated[
        str | None,
        Option("--server", "-s", metavar="HOST:PORT", help="That of `rackwise up`, or else of the scheduler."),
    ] = None,
    services: ServiceOptions | None = None,
    ca_file: CaFile = None,
    output: Output = Format.TABLE,
) -> None:
    """Make a context without a token, or change what is named and leave the rest.

    Example: rackwise contexts set prod --server head1:7400,head2:7400 --inventory head1:7401,head2:7401
    """
    given = {"server": server, "ca_pem": read_authority(ca_file) if ca_file else None}
    given |= {service: getattr(services, service) for service in _APART}
    with editing_contexts() as contexts:
        if name not in contexts.by_name and not server:
            raise InvalidArgumentError("a new context needs --server")
        before = contexts.by_name.get(name, Context(""))
        contexts.by_name[name] = replace(before, **{key: text for key, text in given.items() if text is not None})
    _print_context(contexts, name, output)


@contexts.command()
def remove(name: Name) -> None:
    """Forget a context and its token or sign-in, which stays valid. Example: rackwise contexts remove prod"""
    with editing_contexts() as contexts:
        contexts.named(name)
        del contexts.by_name[name]
        if was_current := contexts.current == name:
            contexts.current = ""
    print(f"Removed {name}." + " No context is current." * was_current)


def _summary(contexts: Contexts, name: str) -> dict[str, object]:
    context = contexts.named(name)
    addresses = {service: context.address(service) for service in ("server", *_APART)}
    credentials = {"hasToken": bool(context.token), "hasAuthority": bool(context.ca_pem)}
    return {"name": name, "current": name == contexts.current, **addresses, **credentials}


def _print_context(contexts: Contexts, name: str, output: Format) -> None:
    summary, context = _summary(contexts, name), contexts.named(name)
    if output is Format.JSON:
        print(json.dumps({"context": summary}, indent=2))
        return
    lines = {
        "Context": name + " (current)" * (name == contexts.current),
        "Server": context.server,
        **{service.title(): address for service in _APART if (address := getattr(context, service))},
        "Token": "kept" if context.token else f"none; `rackwise identity login --context {name}` keeps one",
        "Authority": "kept" if context.ca_pem else "none of its own",
    }
    print("\n".join(printable(f"{label:<13}{text}") for label, text in lines.items()))


def _yes(flag: object) -> str:
    return "yes" if flag else "no"
