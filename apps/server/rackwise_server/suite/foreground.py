"""Runs services in the foreground until a signal comes, or one of them fails."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import uvloop

from rackwise.addresses import DEFAULT_ADDRESSES
from rackwise.errors import FailedPreconditionError, InternalError, UnavailableError
from rackwise.runtime.startup import raise_open_file_limit
from rackwise.runtime.store.database import DeposedError
from rackwise.runtime.telemetry.logs import configure_logs
from rackwise.runtime.telemetry.metrics.instruments import metrics_of
from rackwise.runtime.telemetry.tracing import configure_tracing
from rackwise.runtime.timing.steady_clock import SteadyClock
from rackwise.v1.node_pb2 import GetAssignmentRequest
from rackwise_node.machine import Machine, instance_id
from rackwise_server.suite.memory import (
    collect_everything,
    collect_only_the_young,
    keeping_what_it_makes,
    reuse_freed_memory,
)
from rackwise_server.suite.process import Process
from rackwise_server.suite.settings import SuiteSettings

log = logging.getLogger("rackwise")

_POLL_SECONDS = 0.5
_BETWEEN_TERMS_SECONDS = 0.2

Start = Callable[[Process], Awaitable[None]]


def run_until_stopped(name: str, settings: SuiteSettings, start: Start) -> None:
    configure_logs(settings.log_level, settings.log_format)
    raise_open_file_limit()
    tracing = configure_tracing(name)
    try:
        new_loop = uvloop.new_event_loop
        with metrics_of(name, settings.metrics_listen), asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(_run(settings, start))
    finally:
        tracing.shutdown()


async def start_one(process: Process, service: str, machines: Sequence[Machine]) -> None:
    if service == "node":
        process.reserve([service], None)
        own_id = instance_id(process.settings.state)
        host = await process.start_node([replace(machine, instance_id=own_id) for machine in machines])
    else:
        listen = process.settings.listen or DEFAULT_ADDRESSES[service]
        process.reserve([service], listen)
        host = await process.start_control_plane([service], listen)
    log.info("%s is listening", service, extra={"address": host.address})
    await host.ready()
    if service == "node":
        await _any_accepted(process, machines)
    if service == "attestation":
        process.say_how_to_call()
    print(f"rackwise {service} is ready on {host.address}", flush=True)


async def _any_accepted(process: Process, machines: Sequence[Machine]) -> None:
    """A node that inventory refuses logs why, and keeps asking."""
    async with process.socket_client() as client:
        while True:
            for machine in machines:
                with suppress(FailedPreconditionError, UnavailableError):
                    await client.call(GetAssignmentRequest(node=machine.name))
                    return
            await asyncio.sleep(_POLL_SECONDS)


async def _run(settings: SuiteSettings, start: Start) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    has_led, clock = False, SteadyClock()
    while not stopping.is_set():
        async with Process(settings, clock, has_led=has_led) as process:
            if not (deposed := await _serve(process, start, stopping)):
                return
            log.warning("stopped leading, since %s", deposed.cause)
        # Port 0 has become a port that callers know. A new admin's token is made once, and not for each term.
        again = {"listen": process.address or settings.listen, "new_admin_token": False}
        settings, has_led = settings.model_copy(update=again), True
        del process, deposed
        collect_everything()
        await asyncio.sleep(_BETWEEN_TERMS_SECONDS)


async def _serve(process: Process, start: Start, stopping: asyncio.Event) -> DeposedError | None:
    async def serve() -> None:
        with keeping_what_it_makes():
            await start(process)
        reuse_freed_memory()
        await collect_only_the_young()

    serving, stopped = asyncio.create_task(serve()), asyncio.create_task(stopping.wait())
    ends: list[asyncio.Future[Any]] = [serving, stopped, process.failure]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    serving.cancel()
    stopped.cancel()
    await asyncio.wait([serving, stopped])
    at_start = None if serving.cancelled() else serving.exception()
    error = process.failure.result() if process.failure.done() else at_start
    if error is None:
        log.info("stopping")
        return None
    if deposed := process.deposed_by(error):
        return deposed
    if error is at_start:
        raise error
    log.error("a service failed", exc_info=error)
    raise InternalError(f"a service failed, so the process stops: {error}")
