"""Feeds this command's standard input to a remote workload."""

import _thread
import math
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from queue import Empty, Full, Queue
from types import FrameType

from rackwise import Allocation, Client, RackwiseError
from rackwise.facts.workloads import MAX_INPUT_PIECE_BYTES
from rackwise.v1.execute_pb2 import TerminalSize, Workload
from rackwise_cli.launch.holding import say
from rackwise_cli.launch.signals import handling
from rackwise_cli.launch.terminal import Escape, RawMode, is_in_background, own_size

ESCAPED_STATUS = 128 + signal.SIGHUP

_POLL_SECONDS = 0.1
_UNSENT_READS = 4
_UNSENT_KEYS = 1024  # Enough that the escape is still read after much has been typed at a session that hangs.


class _OverError(Exception):
    """The workload has ended, so nothing more is to be read or sent."""


def own_input() -> int | None:
    """The descriptor of standard input, unless there is plainly nothing to read."""
    with suppress(OSError, ValueError):
        if not os.path.samestat(os.fstat(descriptor := sys.stdin.fileno()), os.stat(os.devnull)):  # noqa: PTH116
            return descriptor
    return None


@contextmanager
def feeding(client: Client, allocation: Allocation, execution_id: str, workload: Workload) -> Iterator[None]:
    """Passes input on while the block runs, through any outage. At a terminal, the escape leaves with SystemExit."""

    def send() -> None:
        try:
            client.write_input(allocation, reader.pieces(), execution_id=execution_id, retry_seconds=math.inf)
        except (_OverError, ValueError):  # gRPC raises the second once the client is closed.
            pass
        except RackwiseError as error:
            if not reader.is_over.is_set():
                say(f"it gets no more input: {error.message}")

    def leave_if_escaped(_number: int, _frame: FrameType | None) -> None:
        if reader.escape.was_typed:
            raise SystemExit(ESCAPED_STATUS)

    with ExitStack() as stack:
        if workload.standard_input or workload.HasField("terminal"):
            reader = _Reader(own_input(), workload.terminal if workload.HasField("terminal") else None)
            if reader.raw_mode:
                stack.enter_context(reader.raw_mode.wanted())
                stack.enter_context(handling([signal.SIGWINCH], leave_if_escaped))
            stack.callback(reader.is_over.set)
            for work in (reader.run, send):
                threading.Thread(target=work, name="input", daemon=True).start()
        yield


class _Reader:
    """Reads standard input a little ahead of the workload, and notes each new size of the terminal."""

    def __init__(self, descriptor: int | None, size: TerminalSize | None) -> None:
        self._descriptor, self._size = descriptor, size
        self.raw_mode = RawMode(descriptor) if size and descriptor is not None and os.isatty(descriptor) else None
        self.escape, self.is_over = Escape(), threading.Event()
        self._unsent: Queue[bytes | TerminalSize | None] = Queue(_UNSENT_KEYS if self.raw_mode else _UNSENT_READS)

    def run(self) -> None:
        # With this blocked, a read from the background fails, where it would otherwise stop the whole command.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
        with suppress(_OverError):
            while self._descriptor is not None and (data := self._read(self._descriptor)) != b"":
                if self._size and (size := own_size()) != self._size:
                    self._put(size)
                    self._size = size
                if data := data and (self.escape.without(data) if self.raw_mode else data):
                    self._put(data)
                if self.escape.was_typed:
                    _thread.interrupt_main(signal.SIGWINCH)  # Any signal would do whose handler is ours alone.
                    return
            self._put(None)

    def pieces(self) -> Iterator[bytes | TerminalSize]:
        """What was read during the last round trip goes in one."""
        while not self.is_over.is_set():
            with suppress(Empty):
                waiting = [self._unsent.get(timeout=_POLL_SECONDS)]
                waiting += [self._unsent.get() for _ in range(self._unsent.qsize())]
                for _, alike in groupby(waiting, type):
                    *_, last = run = list(alike)
                    if last is None:
                        return
                    yield last if isinstance(last, TerminalSize) else b"".join(run)  # type: ignore[arg-type]
        raise _OverError

    def _read(self, descriptor: int) -> bytes | None:
        """None if there is nothing yet, and empty at the end."""
        if self.raw_mode:
            self.raw_mode.keep_on()
        try:
            if is_in_background(descriptor):
                self.is_over.wait(_POLL_SECONDS)
                is_ready = False
            else:
                is_ready = bool(select.select([descriptor], [], [], _POLL_SECONDS)[0])
            if self.is_over.is_set():  # What comes now is for the job's next attempt, or for the caller's shell.
                raise _OverError
            return os.read(descriptor, MAX_INPUT_PIECE_BYTES) if is_ready else None
        except BlockingIOError:
            return None
        except OSError:  # As under nohup, which leaves it open only for writing.
            return None if is_in_background(descriptor) else b""

    def _put(self, piece: bytes | TerminalSize | None) -> None:
        while not self.is_over.is_set():
            with suppress(Full):
                return self._unsent.put(piece, timeout=_POLL_SECONDS)
        raise _OverError
