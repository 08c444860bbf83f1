"""Runs a vendor's command-line tool, with a limit on its time and on its output."""

import os
import selectors
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.interface import BackendError, Outcome, Probe
from rackwise_node.backends.tool_output import OutputError

TIMEOUT_SECONDS = 20.0
OUTPUT_LIMIT_BYTES = 16 * 2**20
_KILL_WAIT_SECONDS = 1.0
_QUOTE_LIMIT_CHARACTERS = 300

Parsed = TypeVar("Parsed")


class ToolMissingError(BackendError):
    """The tool is not installed."""


@dataclass(frozen=True, slots=True)
class ToolRun:
    command: str
    status: int
    stdout: str
    stderr: str

    def said(self, phrase: str) -> bool:
        return phrase.lower() in f"{self.stdout}\n{self.stderr}".lower()

    def complaint(self) -> str:
        words = " ".join(f"{self.stderr} {self.stdout}".split())[:_QUOTE_LIMIT_CHARACTERS]
        return f"`{self.command}` exited with status {self.status}: {words or 'it printed nothing'}"

    def parsed(self, parse: Callable[[str], Parsed]) -> Parsed:
        """Whole output counts whatever the status: these tools exit non-zero if one field is unreadable."""
        try:
            return parse(self.stdout)
        except OutputError as error:
            if self.status != 0:
                raise BackendError(self.complaint()) from error
            raise BackendError(f"unusable output ({error}): {self.complaint()}") from error


class Tool:
    def __init__(self, name: str, *, extra_folder: str = "", timeout_seconds: float = TIMEOUT_SECONDS) -> None:
        self.name = name
        self._extra_folder = extra_folder
        self._timeout_seconds = timeout_seconds
        self._killed: dict[str, subprocess.Popen[bytes]] = {}

    def run(self, *arguments: str) -> ToolRun:
        command = " ".join((self.name, *arguments))
        # A process stuck in a driver outlives SIGKILL. Starting more of them would fill the host.
        if (earlier := self._killed.get(command)) and earlier.poll() is None:
            raise BackendError(f"an earlier `{command}` (process {earlier.pid}) is stuck in the driver")
        try:
            process = subprocess.Popen(
                [self._path(), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, "LC_ALL": "C"},
                start_new_session=True,
            )
        except OSError as error:
            raise BackendError(f"cannot start {self.name}: {error}") from error
        try:
            stdout, stderr = self._collect(process, command)
        except BaseException:
            self._killed[command] = process
            _kill_group(process)
            raise
        return ToolRun(command, process.returncode, stdout, stderr)

    def probe(self, vendor: str, list_devices: Callable[[], Sequence[DeviceFacts]]) -> Probe:
        """The outcome of listing devices with this tool."""
        try:
            devices = tuple(list_devices())
        except ToolMissingError as error:
            return Probe(vendor, Outcome.NO_TOOLCHAIN, detail=str(error))
        except BackendError as error:
            return Probe(vendor, Outcome.FAILED, source=self.name, detail=str(error))
        if not devices:
            return Probe(vendor, Outcome.NO_DEVICES, source=self.name, detail=f"{self.name} lists no GPU")
        return Probe(vendor, Outcome.FOUND, devices, source=self.name)

    def _path(self) -> str:
        if path := shutil.which(self.name) or shutil.which(self.name, path=self._extra_folder):
            return path
        also = f" or in {self._extra_folder}" if self._extra_folder else ""
        raise ToolMissingError(f"{self.name} is not on PATH{also}")

    def _collect(self, process: subprocess.Popen[bytes], command: str) -> tuple[str, str]:
        assert process.stdout is not None
        assert process.stderr is not None
        deadline = time.monotonic() + self._timeout_seconds
        late = BackendError(f"`{command}` gave no answer within {self._timeout_seconds:g} s, and was killed")
        stdout, stderr = bytearray(), bytearray()
        with process.stdout, process.stderr, selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ, stdout)
            selector.register(process.stderr, selectors.EVENT_READ, stderr)
            while selector.get_map():
                if (left := deadline - time.monotonic()) <= 0:
                    raise late
                for key, _ in selector.select(left):
                    if chunk := os.read(key.fd, 2**16):
                        key.data.extend(chunk)
                    else:
                        selector.unregister(key.fileobj)
                if len(stdout) + len(stderr) > OUTPUT_LIMIT_BYTES:
                    raise BackendError(
                        f"`{command}` printed more than {OUTPUT_LIMIT_BYTES // 2**20} MiB, and was killed"
                    )
        try:
            process.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise late from None
        return stdout.decode(errors="replace"), stderr.decode(errors="replace")


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_KILL_WAIT_SECONDS)
