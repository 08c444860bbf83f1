"""The caller's own terminal, while a remote workload has one."""

import io
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from rackwise.v1.execute_pb2 import TerminalSize
from rackwise_cli.launch.signals import handling


def own_size() -> TerminalSize:
    """Empty, which means the usual size, if none of the standard streams is a terminal."""
    for descriptor in range(3):
        with suppress(OSError):
            size = os.get_terminal_size(descriptor)
            return TerminalSize(rows=size.lines, columns=size.columns)
    return TerminalSize()


def is_in_background(descriptor: int) -> bool:
    with suppress(OSError):  # It is no terminal, or not the one that controls this process.
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    return False


class RawMode:
    """Has a terminal pass on every key, Ctrl-C included, while this process is in its foreground."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._lock = descriptor, threading.RLock()
        self._before: list[Any] | None = None
        self._is_wanted = self._is_on = False

    @contextmanager
    def wanted(self) -> Iterator[None]:
        with handling([signal.SIGTSTP], self._suspend), handling([signal.SIGCONT], self._resume):
            try:
                self._is_wanted = True
                self.keep_on()
                yield
            finally:
                with self._lock:
                    self._is_wanted = False
                    self._restore()

    def keep_on(self) -> None:
        """To be called often, since no signal tells a running process that it has come to the foreground."""
        with self._lock, suppress(termios.error):
            if self._is_wanted and not self._is_on and not is_in_background(self._descriptor):
                self._before = self._before or termios.tcgetattr(self._descriptor)
                self._is_on = True
                tty.setraw(self._descriptor, termios.TCSANOW)
                _end_messages_with("\r\n")

    def _restore(self) -> None:
        if self._before and not is_in_background(self._descriptor):  # There the mode is already another program's.
            with suppress(termios.error):
                termios.tcsetattr(self._descriptor, termios.TCSANOW, self._before)
        self._before, self._is_on = None, False
        _end_messages_with("\n")

    def _suspend(self, _number: int, _frame: FrameType | None) -> None:
        with self._lock:
            self._restore()
            os.kill(os.getpid(), signal.SIGSTOP)

    def _resume(self, _number: int, _frame: FrameType | None) -> None:
        self._is_on = False  # A shell sets its own mode when a job stops.


def _end_messages_with(newline: str) -> None:
    # The RuntimeError is for a signal that came in the middle of a message.
    with suppress(OSError, RuntimeError):
        if isinstance(sys.stderr, io.TextIOWrapper) and sys.stderr.isatty():
            sys.stderr.reconfigure(newline=newline)


class Escape:
    """Finds Enter, ~ and a full stop among the keys, which is ssh's way to leave a session that hangs."""

    def __init__(self) -> None:
        self.was_typed = False
        self._at_line_start, self._holds_tilde = True, False

    def without(self, keys: bytes) -> bytes:
        """The keys to pass on. A tilde at the start of a line waits for the next key, and two give one."""
        passed = bytearray()
        for key in keys:
            if self._holds_tilde:
                self._holds_tilde = False
                if key == ord("."):
                    self.was_typed = True
                    break
                passed += b"~" if key == ord("~") else bytes([ord("~"), key])
            elif self._at_line_start and key == ord("~"):
                self._holds_tilde = True
            else:
                passed.append(key)
            self._at_line_start = key in b"\r\n"
        return bytes(passed)
