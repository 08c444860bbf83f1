"""Starts a worker on one card, talks to it, and sees that it has gone."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.util import find_spec
from subprocess import DEVNULL, PIPE
from typing import Any

from rackwise.gpu_work.opening import Opened
from rackwise.gpu_work.rows import Shape
from rackwise_node.processes.children import Child

STEP_SECONDS = 120.0
_MAX_LINE_BYTES = 16 << 20


class WorkerError(Exception):
    """The work could not be done. The message says why."""


def cupy_worker() -> Sequence[str] | None:
    """The command that starts a worker; None if CuPy is not installed."""
    return (sys.executable, "-P", "-m", "rackwise_node.proofs.worker") if find_spec("cupy") else None


class Worker:
    def __init__(self, process: Child) -> None:
        self._process = process

    async def take_memory(self, shape: Shape) -> None:
        await self._ask(shape=[shape.layers, shape.rows_per_layer])

    async def compute(self, seed: bytes) -> bytes:
        return bytes.fromhex(await self._ask(seed=seed.hex()))

    async def open(self, sampled: Sequence[int]) -> list[Opened]:
        return [(bytes.fromhex(row), bytes.fromhex(path)) for row, path in await self._ask(sampled=list(sampled))]

    async def _ask(self, **request: object) -> Any:
        try:
            async with asyncio.timeout(STEP_SECONDS):
                self._process.write(json.dumps(request).encode() + b"\n")
                answer = json.loads(await self._process.stdout.readline())
        except TimeoutError:
            raise WorkerError(f"the worker gave no answer within {STEP_SECONDS:g} s") from None
        except (ValueError, OSError):
            raise WorkerError("the worker ended without an answer") from None
        if "error" in answer:
            raise WorkerError(answer["error"])
        return answer["result"]


@asynccontextmanager
async def worker_on(uuid: str, command: Sequence[str]) -> AsyncIterator[Worker]:
    # A service may have no home folder to keep compiled kernels in.
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": uuid, "CUPY_CACHE_IN_MEMORY": "1"}
    try:
        process = await Child.start(
            command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment, line_bytes=_MAX_LINE_BYTES
        )
    except OSError as error:
        raise WorkerError(f"the worker cannot be started: {error.strerror}") from None
    try:
        yield Worker(process)
    finally:
        await _end(process)


async def _end(process: Child) -> None:
    """The card is not free until the process has gone, so even a cancellation waits for that."""
    process.kill()
    ending = asyncio.ensure_future(process.wait())
    try:
        await asyncio.shield(ending)
    except asyncio.CancelledError:
        await ending
        raise
