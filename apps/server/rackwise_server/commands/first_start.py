"""Commands that make a deployment's credentials, so that compose.yaml holds no secret."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from rackwise import Client, FailedPreconditionError, InvalidArgumentError
from rackwise._sdk.credentials import CA_FILE
from rackwise.addresses import MAX_ADDRESSES
from rackwise.private_files import replace_file
from rackwise_cli.connection import Server, connect
from rackwise_cli.files.writing import write_errors
from rackwise_cli.output import warn
from rackwise_cli.syntax import Argument, Option
from rackwise_server.commands import ServerGroup

first_start = ServerGroup("first-start", "Make a deployment's credentials. Example: rackwise first-start password FILE")

Folder = Annotated[Path, Argument(metavar="FOLDER", help="Where the tokens go.")]
# Attestation may be up and not yet leading.
_RETRY_SECONDS = 60.0


@first_start.command()
def password(file: Annotated[Path, Argument(help="One that exists is kept.")]) -> None:
    """Write a random password for the database. Example: rackwise first-start password /run/database/password"""
    if file.is_file() and file.stat().st_size:
        print(f"{file} is kept.")
    else:
        _write(file, secrets.token_hex(32).encode() + b"\n")
        print(f"Made {file}.")


@first_start.command()
def services(
    folder: Folder,
    each: Annotated[int, Option(min=1, max=MAX_ADDRESSES, help="A service's processes, standbys included.")] = 1,
    server: Server = None,
) -> None:
    """Write the services' join tokens, as FOLDER/SERVICE/1.token. Example: rackwise first-start services /run/join"""
    with connect(server, retry_seconds=_RETRY_SECONDS) as client:
        for service in ("inventory", "facility", "scheduler"):
            tokens = [token for _ in range(each) for token in _join_token(client, service=service)]
            _invite(folder / service, tokens, client)
        _invite(folder / "console", [], client)


@first_start.command()
def node(
    folder: Folder,
    node_name: Annotated[str | None, Option(metavar="NAME", help="The node's name.")] = None,
    simulate: Annotated[Path | None, Option(metavar="FLEET.yaml", help="For all the nodes of this file.")] = None,
    server: Server = None,
) -> None:
    """Write a node's join token and the shared key. Example: rackwise first-start node /run/join/node --node-name n1"""
    from rackwise.runtime.identity.shared_key import SharedKeySettings, read_shared_key
    from rackwise_cli.files.fleet import read_fleet_file

    if node_name and not simulate:
        names = [node_name]
    elif simulate and not node_name:
        names = [name for group in read_fleet_file(simulate).groups for name in group.names()]
    else:
        raise InvalidArgumentError("give either --node-name or --simulate")
    with connect(server, retry_seconds=_RETRY_SECONDS) as client:
        tokens = _join_token(client, names)
        # Only now that attestation has answered is it sure to have made the key.
        _write(folder / "shared.key", read_shared_key(SharedKeySettings().shared_key_path) + b"\n")
        _invite(folder, tokens, client)


def _join_token(client: Client, nodes: Sequence[str] = (), service: str = "") -> list[str]:
    """There is none for one that was revoked, and the rest of the deployment starts without it."""
    try:
        return [client.create_join_token(nodes, service=service, unless_revoked=True).join_token]
    except FailedPreconditionError as error:
        if error.reason != "MEMBER_REVOKED":
            raise
        warn(error.message)
        return []


def _invite(folder: Path, tokens: list[str], client: Client) -> None:
    """New tokens at every start, so that one whose certificate is lost or has expired gets in again."""
    _write(folder / CA_FILE, client.credentials.ca_pem.encode())
    for number, token in enumerate(tokens, 1):
        _write(path := folder / f"{number}.token", f"{token}\n".encode())
        print(f"Made {path}.")


def _write(path: Path, content: bytes) -> None:
    with write_errors(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(path, content)
