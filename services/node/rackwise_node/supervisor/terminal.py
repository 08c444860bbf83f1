"""A workload's pseudo-terminal, and its output. That echoes what is typed, so it is kept only in memory."""

import fcntl
import math
import os
import struct
import termios
import time
from contextlib import suppress

KEPT_BYTES = 1 << 20
UNREAD_BYTES = 512 << 10
"""With this much unread, the workload waits for its reader."""
ABSENT_SECONDS = 60.0
"""A reader that has not asked for this long no longer holds the workload up."""
LAST_READ_SECONDS = 5.0

_PIECE_BYTES = 256 << 10
_IUTF8 = 0o40000  # Python names it only from 3.13. Without it, Backspace erases one byte of a character.


class Terminal:
    """Both ends of a pseudo-terminal."""

    def __init__(self, rows: int, columns: int) -> None:
        self.master, self.slave = os.openpty()
        mode = termios.tcgetattr(self.slave)
        mode[0] |= _IUTF8
        termios.tcsetattr(self.slave, termios.TCSANOW, mode)
        self.resize(rows, columns)

    def control(self) -> None:
        """Makes it the controlling terminal of the calling process, which must lead a new session."""
        fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0)

    def resize(self, rows: int, columns: int) -> None:
        with suppress(OSError):
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows or 24, columns or 80, 0, 0))

    def type_end_of_file(self) -> None:
        with suppress(OSError, termios.error):
            os.write(self.master, termios.tcgetattr(self.master)[6][termios.VEOF])


class Scrollback:
    """A terminal's newest output. A cursor counts bytes from its start, and asking at one acknowledges all before."""

    def __init__(self) -> None:
        self.written_bytes = 0
        self._kept, self._read_bytes = bytearray(), 0
        self._asked_at, self._leave_at = time.monotonic(), math.inf

    def write(self, data: bytes) -> None:
        self._kept += data
        self.written_bytes += len(data)
        del self._kept[:-KEPT_BYTES]

    def read(self, cursor: int) -> tuple[int, bytes]:
        """Where the bytes begin, which is after the cursor if some were dropped, and the bytes."""
        oldest = self.written_bytes - len(self._kept)
        self._read_bytes, self._asked_at = max(self._read_bytes, min(cursor, self.written_bytes)), time.monotonic()
        start = max(cursor, oldest)
        return start, bytes(self._kept[start - oldest : start - oldest + _PIECE_BYTES])

    def has_room(self) -> bool:
        return self.written_bytes - self._read_bytes < UNREAD_BYTES or not self._has_reader()

    def end(self) -> None:
        """No more comes, and the workload's devices wait for its reader, so that wait is short."""
        self._leave_at = time.monotonic() + LAST_READ_SECONDS

    def is_awaited(self) -> bool:
        return self._read_bytes < self.written_bytes and self._has_reader() and time.monotonic() < self._leave_at

    def _has_reader(self) -> bool:
        return time.monotonic() - self._asked_at < ABSENT_SECONDS
