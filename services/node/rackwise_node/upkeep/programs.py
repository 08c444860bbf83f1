"""Runs a check's or a repair's program, with a limit on its time, and ends all that it started."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rackwise_node.processes.children import Child

_KEPT_BYTES = 1 << 16
_DYING_SECONDS = 5.0
# It reads a process group's id, and kills that group when its input ends, as that does with this service's death.
_GUARD = ("/bin/sh", "-c", 'read -r group || exit; read -r never; kill -s KILL -- "-$group"')


@dataclass(frozen=True, slots=True)
class Ending:
    status: int | None  # None if it did not start, or did not end in time.
    output: str  # The end of it, or why it has no status.

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2] or f"it printed nothing, and exited with {self.status}"


async def run_program(command: Sequence[str], variables: Mapping[str, str], timeout_seconds: float) -> Ending:
    """A program that outlived a killed service would keep its card, with nothing to time it. So each has a guard."""
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    try:
        guard = await Child.start(_GUARD, stdin=subprocess.PIPE, env={}, start_new_session=True, **quiet)
    except OSError as error:
        return Ending(None, f"{_GUARD[0]} cannot be started: {error.strerror}")
    try:
        return await _run(command, variables, timeout_seconds, guard)
    finally:
        guard.kill()


async def _run(command: Sequence[str], variables: Mapping[str, str], timeout_seconds: float, guard: Child) -> Ending:
    """The service's own variables may hold its credentials, so the program gets none of them."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("CUDA_", "RACKWISE_"))}
    try:
        child = await Child.start(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=inherited | dict(variables),
            start_new_session=True,
        )
    except OSError as error:
        return Ending(None, f"{command[0]} cannot be started: {error.strerror}")
    guard.write(b"%d\n" % child.pid)
    output = bytearray()
    reading = asyncio.create_task(_keep_end(child.stdout, output))
    try:
        status = await asyncio.wait_for(child.wait(), timeout_seconds)
    except TimeoutError:
        return Ending(None, f"it took more than {timeout_seconds:g} s")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        with suppress(TimeoutError):  # One that is stuck in the driver then shows as a foreign process.
            await asyncio.wait_for(asyncio.gather(child.wait(), reading), _DYING_SECONDS)
    return Ending(status, output.decode(errors="replace"))


async def _keep_end(stream: asyncio.StreamReader, output: bytearray) -> None:
    while chunk := await stream.read(_KEPT_BYTES):
        output += chunk
        del output[:-_KEPT_BYTES]
