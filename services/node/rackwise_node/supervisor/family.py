"""All the processes of one workload."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS = 0.005
_KILL_SECONDS = 60


class Family:
    """The members of a workload's control group or, without one, the descendants of its supervisor."""

    def __init__(self, leader: int, group: str, *, has_descendants: bool) -> None:
        self._leader, self._group, self._has_descendants = leader, group, has_descendants
        self.status: int | None = None
        """The leader's wait status, once it has ended."""

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._leader:
                    self.status = ended[1]

    def members(self) -> list[int]:
        if self._group:
            return [pid for pid in _numbers(Path(self._group, "cgroup.procs")) if pid]  # 0 is in another namespace.
        found = [os.getpid()] if self._has_descendants else []
        for pid in found:
            found += [child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in _numbers(task)]
        return found[1:]

    def signal_leader(self, number: int) -> None:
        """With its process group, as a terminal would."""
        try:
            os.killpg(self._leader, number)
        except (ProcessLookupError, PermissionError):  # It has not made its group yet, or has gone.
            if self.status is None:
                _send(self._leader, number)

    def signal_all(self, number: int) -> None:
        members = self.members()
        if not members or (self.status is None and self._leader not in members):
            self.signal_leader(number)
            return
        for each in (number, signal.SIGCONT):  # One that is stopped could not act on it.
            for pid in members:
                _send(pid, each)

    def kill(self) -> None:
        """Returns when all have gone, or have outlived SIGKILL for a minute."""
        self.signal_leader(signal.SIGKILL)
        deadline = time.monotonic() + _KILL_SECONDS
        while self.status is None or (self.members() and time.monotonic() < deadline):
            if self._group:
                with suppress(OSError), Path(self._group, "cgroup.kill").open("r+") as switch:
                    switch.write("1")
            self.signal_all(signal.SIGKILL)
            time.sleep(_POLL_SECONDS)
            self.reap()


def _numbers(path: Path) -> list[int]:
    with suppress(OSError):
        return list(map(int, path.read_text().split()))
    return []


def _send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)
