"""Finds the caller's token, and the certificate authority that it trusts."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rackwise._sdk.contexts import Context, read_contexts
from rackwise.addresses import SYSTEM_STATE_FOLDER, default_state_folder
from rackwise.errors import InvalidArgumentError
from rackwise.facts.tokens import read_token

ADMIN_TOKEN_FILE, NODE_TOKEN_FILE, CA_FILE = "admin.token", "node.token", "ca.pem"
_MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Credentials:
    """Calls use TLS if there is a token or an authority."""

    token: str = field(default="", repr=False)
    ca_pem: str = ""
    """Empty trusts the public authorities."""
    given: bool = False
    """The caller named them. Otherwise they were only found, and may belong to another server than this one."""
    context: str = ""
    """The name of the context in use, if one is."""


def state_folders(state: str | Path | None) -> list[Path]:
    named = state or os.environ.get("RACKWISE_STATE")
    return [Path(named).expanduser()] if named else [default_state_folder(), SYSTEM_STATE_FOLDER]


@dataclass(frozen=True, slots=True)
class Sources:
    """Where a client looks for whatever its arguments leave out."""

    variables: Mapping[str, str] = field(repr=False)
    name: str = ""
    context: Context | None = None
    is_named: bool = False


def find_sources(context: str | None, server: str | None, state: str | Path | None) -> Sources:
    """A context that is an argument hides the variables. A named state folder with a token hides the current one."""
    if context:
        return Sources({}, context, read_contexts().named(context), is_named=True)
    if context is None and (name := _variable(os.environ, "RACKWISE_CONTEXT")) and not (state and _has_token(state)):
        return Sources(os.environ, name, read_contexts().named(name), is_named=True)
    if context is None and not _has_token(state or os.environ.get("RACKWISE_STATE")):
        contexts = read_contexts()
        if name := contexts.usual(server or os.environ.get("RACKWISE_SCHEDULER") or os.environ.get("RACKWISE_SERVER")):
            return Sources(os.environ, name, contexts.named(name))
    return Sources(os.environ)


def find_credentials(
    token: str | None, ca_file: str | Path | None, state: str | Path | None, sources: Sources
) -> Credentials:
    """Arguments, then variables, the context, and the state folders."""
    if token is not None:
        token = read_token(token, "the token")
    elif text := _variable(sources.variables, "RACKWISE_TOKEN"):
        token = read_token(text, "RACKWISE_TOKEN")
    elif path := _variable(sources.variables, "RACKWISE_TOKEN_FILE"):
        token = read_token_file(Path(path))
    ca_file = ca_file or sources.variables.get("RACKWISE_CA_FILE")
    named_pem, saved = read_authority(Path(ca_file)) if ca_file else "", sources.context or Context("")
    ca_pem, places = named_pem or saved.ca_pem, [folder / ADMIN_TOKEN_FILE for folder in state_folders(state)]
    if token:
        # A context that has a token and no authority trusts the public ones.
        beside = filter(None, map(_authority_beside, () if saved.token else places))
        return Credentials(token, ca_pem or next(beside, ""), True, sources.name)
    if saved.token and (sources.is_named or _is_for(named_pem, saved.ca_pem)):
        return Credentials(saved.token, ca_pem, bool(named_pem) or sources.is_named, sources.name)
    for place in filter(is_readable, places):
        if _is_for(ca_pem, own_pem := _authority_beside(place)):
            return Credentials(read_token_file(place), ca_pem or own_pem, bool(named_pem), sources.name)
    return Credentials("", ca_pem, bool(named_pem), sources.name)


def _variable(variables: Mapping[str, str], name: str) -> str:
    """An empty one is what a failed `$(...)` leaves, and going on without it could end at the admin's token."""
    if variables.get(name) == "":
        raise InvalidArgumentError(f"{name} is set, but empty; give it a value, or unset it")
    return variables.get(name, "")


def _has_token(state: str | Path | None) -> bool:
    return bool(state and is_readable(Path(state).expanduser() / ADMIN_TOKEN_FILE))


def _is_for(wanted_pem: str, tokens_pem: str) -> bool:
    """An authority that was named is for one control plane, which must not be sent the token of another."""
    return not wanted_pem or not _certificates(wanted_pem).isdisjoint(_certificates(tokens_pem))


def _authority_beside(token_path: Path) -> str:
    path = token_path.with_name(CA_FILE)
    return read_authority(path) if is_readable(path) else ""


def _certificates(pem: str) -> set[str]:
    return set(re.findall(r"BEGINCERTIFICATE-+([^-]+)", "".join(pem.split())))


def find_node_token(state: str | Path | None) -> str:
    found = next(filter(is_readable, (folder / NODE_TOKEN_FILE for folder in state_folders(state))), None)
    return read_token_file(found) if found else ""


def is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK)


def read_token_file(path: Path) -> str:
    return read_token(read_ascii(path), f"what {path} holds")


def read_authority(path: Path) -> str:
    text = "\n".join(line.strip() for line in read_ascii(path).splitlines()) + "\n"
    if "-----BEGIN CERTIFICATE-----" not in text:
        raise InvalidArgumentError(f"{path} holds no certificate in PEM")
    return text


def read_ascii(path: Path) -> str:
    """Tokens and PEM are ASCII, so a byte order mark, and the zero bytes of UTF-16, can simply be left out."""
    try:
        with path.expanduser().open("rb") as file:
            return file.read(_MAX_FILE_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {path}: {error.strerror}") from None
