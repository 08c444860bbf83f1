"""One control group, through its folder."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Group:
    """A control group with all those below it. One that does not exist is empty."""

    path: Path

    def __truediv__(self, name: str) -> "Group":
        return Group(self.path / name)

    def make(self) -> None:
        with suppress(FileExistsError):
            self.path.mkdir()
        self.path.chmod(0o755)  # Whatever the umask: runtimes read their own limits here.

    def exists(self) -> bool:
        return self.path.is_dir()

    def read(self, name: str) -> str:
        """Empty where the group lacks the file, as it does those of a controller that is off."""
        with suppress(OSError):
            return (self.path / name).read_text()
        return ""

    def write(self, name: str, value: object) -> None:
        with (self.path / name).open("r+") as file:
            file.write(str(value))

    def limit(self, name: str, value: object) -> None:
        """Does nothing where the controller is off."""
        with suppress(FileNotFoundError):
            self.write(name, value)

    def pass_controllers_down(self, wanted: tuple[str, ...]) -> None:
        missing = set(self.read("cgroup.controllers").split()) - set(self.read("cgroup.subtree_control").split())
        if names := [f"+{name}" for name in wanted if name in missing]:
            self.write("cgroup.subtree_control", " ".join(names))

    def children(self) -> list["Group"]:
        with suppress(OSError), os.scandir(self.path) as entries:
            return [Group(Path(each.path)) for each in entries if each.is_dir()]
        return []

    def pids(self) -> list[int]:
        """Without those of another PID namespace, which show as 0: a signal to that would hit the sender."""
        own = filter(None, map(int, self.read("cgroup.procs").split()))
        return [*own, *(pid for child in self.children() for pid in child.pids())]

    def is_populated(self) -> bool:
        return "populated 1" in self.read("cgroup.events")

    def ran_out_of_memory(self) -> bool:
        events = dict(line.split() for line in self.read("memory.events").splitlines())
        return events.get("oom_kill", "0") != "0"

    def add(self, pid: int) -> None:
        self.write("cgroup.procs", pid)

    def signal(self, number: int) -> None:
        for pid in self.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self) -> None:
        try:
            self.write("cgroup.kill", 1)
        except FileNotFoundError:  # Before Linux 5.14. A frozen process cannot fork, and SIGKILL still ends it.
            self.limit("cgroup.freeze", 1)
            self.signal(signal.SIGKILL)

    def remove(self) -> None:
        """Raises while it has a process."""
        for child in self.children():
            child.remove()
        with suppress(FileNotFoundError):
            self.path.rmdir()
