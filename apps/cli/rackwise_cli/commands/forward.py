"""The command that reaches a job's servers from this host."""

import re
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Annotated

from rackwise import Allocation, Client, FailedPreconditionError, InvalidArgumentError
from rackwise.facts.names import quoted
from rackwise.facts.workloads import LAST_PORT
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_EVICTING
from rackwise_cli.connection import Server, connect
from rackwise_cli.launch.forwarding import LOOPBACK, Forwarder, listen
from rackwise_cli.launch.holding import say
from rackwise_cli.launch.signals import Aside
from rackwise_cli.options.shared import JobOrAllocation, Tenant
from rackwise_cli.submitted import find_place
from rackwise_cli.syntax import Argument, Option, command

_RETRY_SECONDS = 10.0  # A connection that comes during a restart waits for its end.


@dataclass(frozen=True, slots=True)
class _Ports:
    local: int | None
    remote: int


@command()
def forward(
    name: JobOrAllocation,
    ports: Annotated[
        list[str], Argument(metavar="[LOCAL:]PORT", help="A port of the job, and the one to use here; 0 is any.")
    ],
    rank: Annotated[int, Option(min=0, help="Which of the job's nodes, from 0.")] = 0,
    tenant: Tenant = "",
    server: Server = None,
) -> None:
    """Reach a server of your job at 127.0.0.1, until the job ends. Example: rackwise forward notebook 8888"""
    wanted = [_ports(text) for text in ports]
    with connect(server) as client, connect(server, retry_seconds=_RETRY_SECONDS) as patient, ExitStack() as listeners:
        allocation = find_place(client, name, tenant)
        forwarder = listeners.enter_context(closing(Forwarder(patient, allocation, rank)))
        for each in wanted:
            _check(client, allocation, rank, each.remote)
            local = each.remote if each.local is None else each.local
            listener = listeners.enter_context(listen(local, or_any=each.local is None))
            forwarder.serve(listener, each.remote)
            print(f"{LOOPBACK}:{listener.getsockname()[1]} -> {allocation.shards[rank].node}:{each.remote}", flush=True)
        Aside(lambda: _await_end(patient, allocation)).result()
    say(f"{allocation.job.id} has ended")


def _ports(text: str) -> _Ports:
    found = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text)
    if not found or int(found[1] or 0) > LAST_PORT or not 1 <= int(found[2]) <= LAST_PORT:
        raise InvalidArgumentError(f"the port is {quoted(text)}; write PORT or LOCAL:PORT, each up to {LAST_PORT}")
    return _Ports(int(found[1]) if found[1] else None, int(found[2]))


def _check(client: Client, allocation: Allocation, rank: int, port: int) -> None:
    """A server that is still starting is no reason to give up."""
    try:
        list(client.forward(allocation, port, rank=rank, validate_only=True))
    except FailedPreconditionError as error:
        if error.reason != "PORT_NOT_LISTENING":
            raise
        say(f"{error.message} yet")


def _await_end(client: Client, allocation: Allocation) -> None:
    for update in client.watch_allocations(allocation_id=allocation.id):
        if any(change.allocation.state > ALLOCATION_STATE_EVICTING for change in update.changes):
            return
        # A snapshot leaves out an allocation that was released before it.
        if not update.changes and client.get_allocation(allocation).state > ALLOCATION_STATE_EVICTING:
            return
