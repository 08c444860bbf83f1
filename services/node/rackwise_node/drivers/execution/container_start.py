"""Finds out whether an execution's container started, which its engine's client tells only by ending."""

import asyncio
import time

from rackwise.facts.names import clipped
from rackwise.v1 import execute_pb2 as pb
from rackwise_node.containers.engine import Engine
from rackwise_node.drivers.execution.folder import ExecutionFolder
from rackwise_node.supervisor.main import CANNOT_RUN_STATUS, LOST_STATUS, NOT_FOUND_STATUS

START_SECONDS = 60.0

_POLL_SECONDS = 0.1


async def container_start(execution: ExecutionFolder, engine: Engine, container: str) -> pb.ShardStart:
    """One that is slower than START_SECONDS counts as started. So does a terminal's, whose caller sees the error."""
    started, deadline = execution.started(), time.monotonic() + START_SECONDS
    while not (started.exit_status or execution.has("terminal")) and time.monotonic() < deadline:
        if receipt := execution.receipt():
            is_engines = receipt.exit_status in (LOST_STATUS, CANNOT_RUN_STATUS, NOT_FOUND_STATUS)
            if is_engines and receipt.outcome == pb.EXECUTION_OUTCOME_EXITED:
                errors = b"".join(chunk.data for chunk in execution.read(0).chunks if chunk.is_error)
                last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
                started.exit_status, started.message = receipt.exit_status, clipped(last_line or "the engine failed")
            break
        if await engine.has_started(container):
            break
        await asyncio.sleep(_POLL_SECONDS)
    return started
