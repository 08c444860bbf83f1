"""A program on a pseudo-terminal that a test types at."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios

from tests.processes import clean_environment, eventually

# Python code between fork and exec is unsafe beside gRPC's threads, so a program takes the terminal.
_IN_A_SESSION = ("setsid", "--ctty")


class PseudoTerminal:
    def __init__(self, command, environment):
        self._master, self._slave = os.openpty()
        self.resize(30, 100)
        self.first_mode, self._unseen = self.mode, b""
        self.process = subprocess.Popen(
            [*_IN_A_SESSION, *map(str, command)],
            env=clean_environment({"TERM": "vt220", "PS1": "here> ", **environment}),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
        )

    @property
    def mode(self):
        return termios.tcgetattr(self._master)

    def wait_until_raw(self):
        eventually(lambda: not self.mode[3] & termios.ISIG)

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, pattern):
        """Returns the match, and forgets all that was shown up to its end."""
        while not (found := re.search(pattern.encode(), self._unseen)):
            assert select.select([self._master], [], [], 30)[0], f"no {pattern!r} in {self._unseen[-2000:]!r}"
            self._unseen += os.read(self._master, 1 << 16)
        self._unseen = self._unseen[found.end() :]
        return found

    def close(self):
        os.close(self._master)
        os.close(self._slave)
        self.process.kill()
        self.process.wait()
