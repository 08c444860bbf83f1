"""A workload's standard streams, and the files that keep its output."""

import os
import selectors
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rackwise_node.supervisor.requests import Answer, Requests
from rackwise_node.supervisor.terminal import Scrollback, Terminal

FRAME = struct.Struct("!BI")
SEGMENT_BYTES = 8 << 20
SEGMENTS_KEPT = 8

_READ_BYTES = 1 << 16
_POLL_SECONDS = 0.02
_END_OF_FILE_SECONDS = 0.5


class Output:
    """The newest output of a workload, as frames of a stream's number, a length and bytes."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._segment = folder, 0
        self._file = (folder / "output.0").open("ab", buffering=0)

    def write(self, stream: int, data: bytes) -> None:
        with suppress(OSError):  # A full disk loses output, and not the workload.
            if self._file.tell() >= SEGMENT_BYTES:
                full, self._file = self._file, (self._folder / f"output.{self._segment + 1}").open("ab", buffering=0)
                full.close()
                self._segment += 1
                (self._folder / f"output.{self._segment - SEGMENTS_KEPT}").unlink(missing_ok=True)
            frame, end = FRAME.pack(stream, len(data)) + data, self._file.tell()
            if self._file.write(frame) != len(frame):
                self._file.truncate(end)
                self._file.seek(end)


class Input:
    """What a caller has sent and the workload has not read. It is one piece at most, and only in memory."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor, self.unwritten = descriptor, b""
        self.taken_bytes = 0
        self.has_ended = False

    def take(self, offset: int, data: bytes, *, end: bool) -> bool:
        """Whether there was room. What was taken before is skipped."""
        if self.has_ended or offset > self.taken_bytes:
            return True
        if new := data[self.taken_bytes - offset :]:
            if self.unwritten:
                return False
            self.unwritten, self.taken_bytes = new, self.taken_bytes + len(new)
        self.has_ended = end
        return True

    def write(self) -> None:
        try:
            self.unwritten = self.unwritten[os.write(self.descriptor, self.unwritten) :]
        except BlockingIOError:
            pass
        except OSError:  # The workload has closed its input.
            self.unwritten, self.has_ended = b"", True


class Streams:
    """The pipes or the terminal between a workload and its supervisor. They are made before the fork."""

    def __init__(self, folder: Path, *, has_input: bool, terminal_size: list[int] | None, uid: int) -> None:
        self._output, self.scrollback = Output(folder), Scrollback()
        self.users_file: int | None = None
        self._terminal = Terminal(*terminal_size) if terminal_size else None
        self._input: Input | None = None
        self._theirs: dict[int, int] = {}  # By the number that it has in the workload.
        self._sources: dict[int, int] = {}  # That number, by the descriptor to read.
        self._end_of_file_at, self._is_losing_output = 0.0, False
        if self._terminal:
            (folder / "terminal").touch()
            self._input, self._theirs = Input(self._terminal.master), dict.fromkeys(range(3), self._terminal.slave)
            self._sources[self._terminal.master] = 1
        else:
            for number in (1, 2):
                reading, self._theirs[number] = os.pipe()
                self._sources[reading] = number
            if has_input:
                self._theirs[0], writing = os.pipe()
                self._input = Input(writing)
        for descriptor in self._theirs.values():
            with suppress(OSError):  # Only its owner can open it again, as /dev/stdin or /dev/stderr.
                os.fchown(descriptor, uid, -1)
        self._requests = Requests(folder, self._answer) if self._input else None

    def give_to_workload(self) -> None:
        os.setsid()
        for number, descriptor in self._theirs.items():
            os.dup2(descriptor, number)
        if self._terminal:
            self._terminal.control()

    def keep_in_supervisor(self) -> None:
        # A terminal's slave stays open, or the master would fail while the workload has it closed for a moment.
        for descriptor in () if self._terminal else self._theirs.values():
            os.close(descriptor)

    def copy(self, timeout_seconds: float, *, is_last: bool = False) -> bool:
        """Whether there was any output."""
        with selectors.SelectSelector() as selector:
            events = dict.fromkeys(self._sources if is_last or self.scrollback.has_room() else (), selectors.EVENT_READ)
            if self._input and self._input.unwritten:
                events[self._input.descriptor] = events.get(self._input.descriptor, 0) | selectors.EVENT_WRITE
            if self._requests:
                events[self._requests.listener.fileno()] = selectors.EVENT_READ
            for descriptor, event in events.items():
                selector.register(descriptor, event)
            readable = [key.fd for key, event in selector.select(timeout_seconds) if event & selectors.EVENT_READ]
        sources = [descriptor for descriptor in readable if descriptor in self._sources]
        for descriptor in sources:
            self._read(descriptor)
        self._feed()
        if self._requests:
            self._requests.serve()
        return bool(sources)

    def drain(self) -> None:
        """Once the workload has ended. A terminal's last output is nowhere else, so its reader is waited for."""
        self._input = None
        for _ in range(256):  # Bounded, since a process that got away may go on writing.
            if not self.copy(0, is_last=True):
                break
        self._sources.clear()
        self.scrollback.end()
        while self.scrollback.is_awaited():
            self.copy(_POLL_SECONDS)

    def _read(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:  # The terminal was hung up.
            data = b""
        if not data:
            del self._sources[descriptor]
        elif self._terminal:
            self.scrollback.write(data)
        else:
            self._output.write(self._sources[descriptor], data)
            self._write_to_users_file(data)

    def _write_to_users_file(self, data: bytes) -> None:
        """A full disk loses output, and not the workload. The kept output says so."""
        try:
            while data and self.users_file is not None:
                data = data[os.write(self.users_file, data) :]
            self._is_losing_output = False
        except OSError as error:
            if not self._is_losing_output:
                self._output.write(2, f"rackwise: cannot write to the output file: {error.strerror}\n".encode())
            self._is_losing_output = True

    def _feed(self) -> None:
        if not (given := self._input):
            return
        if given.unwritten:
            given.write()
        elif given.has_ended and not self._terminal:
            os.close(given.descriptor)
            self._input = None
        elif given.has_ended and self._terminal and time.monotonic() >= self._end_of_file_at:
            # Unlike a pipe's, a terminal's end of file is read once, and is lost if the reader changes its mode.
            self._terminal.type_end_of_file()
            self._end_of_file_at = time.monotonic() + _END_OF_FILE_SECONDS

    def _answer(self, request: dict[str, Any], data: bytes, may_wait: bool) -> Answer | None:
        if "cursor" in request:
            start, output = self.scrollback.read(request["cursor"])
            return None if may_wait and not output else ({"start": start}, output)
        if not (given := self._input):
            return {"offset": 0, "closed": True}, b""
        if (size := request.pop("size", None)) and self._terminal:
            self._terminal.resize(*size)
        if not given.take(request["offset"], data, end=request["end"]) and may_wait:
            return None
        return {"offset": given.taken_bytes, "closed": given.has_ended}, b""
