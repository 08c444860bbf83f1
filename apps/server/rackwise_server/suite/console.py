"""The console of `rackwise up`, which calls its own process as any other client would."""

from dataclasses import replace

from rackwise._sdk.credentials import CA_FILE
from rackwise.addresses import DEFAULT_SERVER
from rackwise.runtime.server.listening import dialled
from rackwise_console.listener import BindError, check_address, open_console
from rackwise_console.settings import DEFAULT_PORT, ConsoleSettings
from rackwise_server.suite.process import CONTROL_PLANE, Process
from rackwise_server.suite.settings import SuiteSettings

OFF = "off"


def check_console(settings: SuiteSettings) -> None:
    """Before any state is made."""
    if settings.console_listen and settings.console_listen != OFF:
        check_address(settings.console_listen, insecure=settings.insecure)


async def start_console(process: Process) -> None:
    """After the services have their ports, so that it cannot take one of those."""
    own = process.settings
    if own.console_listen == OFF:
        return
    settings = ConsoleSettings(
        listen=own.console_listen or default_address(process.address),
        addresses=dict.fromkeys(CONTROL_PLANE, dialled(process.address)),
        state=own.state,
        insecure=own.insecure,
        ca_file=None if own.insecure else own.state / CA_FILE,
        certificate_file=own.console_certificate_file,
        key_file=own.console_key_file,
        tls_names=own.tls_names,
    )
    try:
        listener = await process.keep_open(open_console(settings))
    except BindError:
        if own.console_listen:
            raise
        host = settings.listen.rpartition(":")[0]
        listener = await process.keep_open(open_console(replace(settings, listen=f"{host}:0")))
    print(listener.directions())


def default_address(server: str) -> str:
    """A server on a port of its own is likely one of several, and a fixed port might be the next one's."""
    host, _, port = ("127.0.0.1:0" if server.startswith("unix:") else server).rpartition(":")
    return f"{host}:{DEFAULT_PORT if DEFAULT_SERVER.endswith(f':{port}') else 0}"
