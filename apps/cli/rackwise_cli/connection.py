"""The options that say which control plane to call, and the client that they add up to."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Self

from rackwise import Client, InvalidArgumentError
from rackwise.addresses import DEFAULT_SERVER
from rackwise_cli.older_servers import CarefulClient
from rackwise_cli.syntax import Option, OptionSet, Resource

RETRY_SECONDS = 1.5
_CALL_SECONDS = 30.0
# Preparing a device can mean resetting it, programming it, or waiting for a turn on it.
_PREPARE_SECONDS = 300.0


class ConnectionOptions(OptionSet, heading="Connection"):
    """The options that say which control plane a command calls."""

    server: Annotated[
        str | None,
        Option(
            "--server", "-s", metavar="HOST:PORT", help=f"Else RACKWISE_SERVER, the context's, or {DEFAULT_SERVER}."
        ),
    ] = None
    context: Annotated[str | None, Option(help="A saved server. Else RACKWISE_CONTEXT, or the current one.")] = None
    state_folder: Annotated[
        Path | None,
        Option(
            "--state", metavar="FOLDER", help="That of a server on this host, for its admin's token and its socket."
        ),
    ] = None

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{each.name: values.get(each.name) for each in fields(cls)})


_Addresses = Annotated[str | None, Option(metavar="HOST:PORT", help="Its addresses, joined by commas.")]


class ServiceOptions(OptionSet, heading="Where the services run apart"):
    """The addresses of the services other than the scheduler."""

    inventory: _Addresses = None
    facility: _Addresses = None
    attestation: _Addresses = None


Server = ConnectionOptions | None
CaFile = Annotated[Path | None, Option(help="The ca.pem of the control plane's state folder.")]
Socket = Annotated[Path | None, Option(help="The node service's socket. Defaults to that in the state folder.")]


def connect(
    server: Server,
    socket: Path | None = None,
    *,
    timeout_seconds: float = _CALL_SECONDS,
    retry_seconds: float | None = None,
) -> Client:
    given = server or ConnectionOptions()
    if given.state_folder and not given.state_folder.expanduser().is_dir():
        raise InvalidArgumentError(f"--state is {given.state_folder}, which is no folder; give that of `rackwise up`")
    return CarefulClient(
        given.server,
        context=given.context,
        state=given.state_folder,
        socket=str(socket) if socket else None,
        timeout_seconds=timeout_seconds,
        retry_seconds=RETRY_SECONDS if retry_seconds is None else retry_seconds,
    )


def connect_patiently(server: Server, socket: Socket = None) -> Client:
    return connect(server, socket, timeout_seconds=_PREPARE_SECONDS)


def _connect_to_server(server: Server) -> Client:
    return connect(server)


def _connect_to_host(server: Server, socket: Socket = None) -> Client:
    return connect(server, socket)


Connected = Annotated[Client, Resource(_connect_to_server)]
"""A command's client, which brings the options that say where to call. The next two also bring --socket."""
ConnectedHere = Annotated[Client, Resource(_connect_to_host)]
PatientHere = Annotated[Client, Resource(connect_patiently)]
