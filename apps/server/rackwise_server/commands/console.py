"""The command that runs the web console on its own."""

import os
import socket
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from rackwise import Client, UnavailableError
from rackwise_cli.connection import CaFile, ConnectionOptions, Server, ServiceOptions
from rackwise_cli.syntax import Option
from rackwise_console.settings import DEFAULT_PORT, ConsoleSettings
from rackwise_server.commands import command

_PROBE_SECONDS = 5.0


@command()
def console(
    server: Server = None,
    services: ServiceOptions | None = None,
    listen: Annotated[
        str, Option(metavar="HOST:PORT", envvar="RACKWISE_CONSOLE_LISTEN", help="Off loopback, it serves HTTPS.")
    ] = f"127.0.0.1:{DEFAULT_PORT}",
    ca_file: CaFile = None,
    certificate_file: Annotated[
        Path | None,
        Option(envvar="RACKWISE_CONSOLE_CERTIFICATE_FILE", help="For browsers. [default: one that it signs]"),
    ] = None,
    key_file: Annotated[Path | None, Option(envvar="RACKWISE_CONSOLE_KEY_FILE", help="That certificate's key.")] = None,
    tls_name: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name for the certificate that it signs; repeat it.")
    ] = None,
    insecure: Annotated[
        bool, Option("--insecure", help="For a server that runs so: nobody signs in. Loopback only.")
    ] = False,
    probe: Annotated[bool, Option("--probe", help="Only check that one takes connections at --listen.")] = False,
) -> None:
    """Serve the web console on its own. Example: rackwise console --server head:7400 --ca-file ca.pem"""
    import asyncio

    from rackwise.runtime.telemetry.logs import configure_logs

    if probe:
        _probe(listen)
        return
    given, apart = server or ConnectionOptions(), asdict(services or ServiceOptions())
    state = given.state_folder or (Path(named) if (named := os.environ.get("RACKWISE_STATE")) else None)
    with Client(
        given.server, context=given.context, state=state, ca_file=ca_file, insecure=insecure, **apart
    ) as client:
        addresses = client.addresses
    configure_logs("info", "json")
    settings = ConsoleSettings(
        listen, addresses, state, insecure, ca_file, certificate_file, key_file, tls_name or (), given.context
    )
    asyncio.run(_serve(settings))


async def _serve(settings: ConsoleSettings) -> None:
    import asyncio
    import signal

    from rackwise_console.listener import open_console

    async with open_console(settings) as listener:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, listener.should_stop.set)
        print(listener.directions())
        print(f"rackwise console is ready on {listener.address}", flush=True)
        await listener.should_stop.wait()


def _probe(listen: str) -> None:
    from rackwise_console.listener import split_address

    try:
        socket.create_connection(split_address(listen), _PROBE_SECONDS).close()
    except OSError as error:
        raise UnavailableError(f"no console answers at {listen}: {error.strerror or error}") from None
    print(f"{listen} takes connections.")
