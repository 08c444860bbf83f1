"""Commands that run the services. They import them late, so that the other commands start quickly."""

import tempfile
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from rackwise import InvalidArgumentError
from rackwise.addresses import DEFAULT_SERVER
from rackwise_cli.syntax import Argument, Option
from rackwise_server.commands import command
from rackwise_server.options import ListenOptions, NodeOptions, PeerOptions, StoreOptions

if TYPE_CHECKING:
    from rackwise_server.suite.process import Process


ConsoleListen = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The web console's, or off. [default: port 7480, or a free one]")
]


class ServiceName(StrEnum):
    """A service that `rackwise serve` can run."""

    INVENTORY = "inventory"
    SCHEDULER = "scheduler"
    ATTESTATION = "attestation"
    FACILITY = "facility"
    NODE = "node"


@command()
def up(node: NodeOptions, listening: ListenOptions, stores: StoreOptions, console_listen: ConsoleListen = None) -> None:
    """Run everything in one process, with this host as its node. Example: rackwise up --listen 0.0.0.0:7400"""
    from rackwise_cli.files.fleet import read_fleet_file
    from rackwise_server.suite.console import check_console, start_console
    from rackwise_server.suite.embedded import start_embedded
    from rackwise_server.suite.foreground import run_until_stopped
    from rackwise_server.suite.simulation import plan_simulation

    async def start(process: "Process") -> None:
        await start_embedded(process, simulation)
        await start_console(process)
        process.say_how_to_call()
        print(
            f"rackwise is ready on {process.address}" + (", with a simulated fleet" if simulation else ""), flush=True
        )

    settings = stores.settings(**asdict(listening), **node.flags(), console_listen=console_listen)
    check_console(settings)
    simulation = (
        plan_simulation(read_fleet_file(node.simulate), node.over_the_file(settings)) if node.simulate else None
    )
    run_until_stopped("rackwise", settings, start)


@command()
def serve(
    service: Annotated[ServiceName, Argument(help="The service.")],
    listening: ListenOptions,
    peers: PeerOptions,
    node: NodeOptions,
    stores: StoreOptions,
) -> None:
    """Run one service. Example: rackwise serve node --server head:7400 --join-token TOKEN"""
    from rackwise_cli.files.fleet import read_fleet_file
    from rackwise_node.machine import this_machine
    from rackwise_server.suite.foreground import run_until_stopped, start_one
    from rackwise_server.suite.simulation import simulated_machines

    if service is ServiceName.NODE and listening.listen:
        raise InvalidArgumentError("the node service listens only on its socket; move that with --set socket=PATH")
    if service is not ServiceName.NODE and any(asdict(node).values()):
        raise InvalidArgumentError(
            "--simulate, --node-name, --label, --observe-only and --force are for the node service"
        )
    if peers.join_token and (listening.insecure or service is ServiceName.ATTESTATION):
        raise InvalidArgumentError("--join-token is not for attestation, which issues them, or for --insecure")
    settings = stores.settings(**asdict(listening), **asdict(peers), **node.flags())
    machines = []
    if node.simulate:
        machines = simulated_machines(read_fleet_file(node.simulate), node.over_the_file(settings))
    elif service is ServiceName.NODE:
        machines = [this_machine(settings)]
    run_until_stopped(f"rackwise-{service}", settings, lambda process: start_one(process, service.value, machines))


@command()
def demo(
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Port 0 takes a free one.")] = DEFAULT_SERVER,
    console_listen: ConsoleListen = None,
) -> None:
    """Run some jobs on a simulated fleet, and serve until Ctrl-C. Nothing is kept. Example: rackwise demo"""
    from rackwise_server.demo.run import demo_settings, start_demo
    from rackwise_server.suite.foreground import run_until_stopped
    from rackwise_server.suite.settings import load_settings

    with tempfile.TemporaryDirectory(prefix="rackwise-demo-") as state:
        flags = demo_settings() | {"state": state, "listen": listen, "console_listen": console_listen}
        run_until_stopped("rackwise", load_settings(None, {}, flags).model_copy(update={"database": None}), start_demo)
