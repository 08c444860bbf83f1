"""Which allocation a process belongs to: that of its control group, or else the mark in its environment."""

import os
import re
import signal
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psutil

from rackwise.launchers import ALLOCATION_VARIABLE, started_ms
from rackwise_node.cgroups.names import allocation_of

DEVICES_VARIABLE = "RACKWISE_DEVICES"

_MPS_SERVER = "nvidia-cuda-mps-server"
# Beyond this it holds its clients' memory, as before Volta, or it is something else under that name.
_MPS_SERVER_MOST_MIB = 1024
_UNREADABLE = (psutil.Error, ValueError, OverflowError)


@dataclass(frozen=True, slots=True)
class Identity:
    """When a process started, and the allocation that it belongs to."""

    started_ms: int | None = None  # After boot. None for a process that has gone, or is in another PID namespace.
    mark: str = ""

    def continues(self, earlier: "Identity") -> bool:
        """Whether this is the process that had the same id before. The driver lists one for a while after its end."""
        return self.started_ms in (None, earlier.started_ms)


@dataclass(frozen=True, slots=True)
class Started:
    """One process, told apart from a later one with its id."""

    pid: int
    started_ms: int

    def is_alive(self) -> bool:
        return started(self.pid) == self


def started(pid: int) -> Started | None:
    with suppress(*_UNREADABLE):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return Started(pid, started_ms(process))
    return None


def innermost_pid(pid: int) -> int:
    """The id that a process has in its own PID namespace; 0 if it has gone."""
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_bytes()
        if found := re.search(rb"^NSpid:.*\s(\d+)$", status, re.MULTILINE):
            return int(found[1])
    return 0


def is_parent(pid: int, child_pid: int) -> bool:
    with suppress(*_UNREADABLE):
        return psutil.Process(child_pid).ppid() == pid
    return False


def carries_mark(process: Started, mark: str) -> bool:
    """Whether it was started with this mark in its own environment."""
    with suppress(*_UNREADABLE):
        return psutil.Process(process.pid).environ().get(ALLOCATION_VARIABLE) == mark and process.is_alive()
    return False


def descendants(first: Started) -> list[Started]:
    """With the process itself."""
    with suppress(*_UNREADABLE):
        children = [started(each.pid) for each in psutil.Process(first.pid).children(recursive=True)]
        return [first, *filter(None, children)] if first.is_alive() else []
    return []


def signal_descendants(first: Started, number: int) -> None:
    for each in descendants(first):
        kill(each.pid, Identity(each.started_ms), number)


def marked(mark: str, known: Mapping[int, Identity]) -> dict[int, Identity]:
    """Every live process of the host with this mark, as its own or by descent."""
    return marked_by({mark}, known)[mark]


def marked_by(marks: Iterable[str], known: Mapping[int, Identity]) -> dict[str, dict[int, Identity]]:
    own: dict[int, str] = {}
    children: dict[int, list[int]] = {}
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(*_UNREADABLE), (process := psutil.Process(pid)).oneshot():
            own[pid] = _own_mark(process, known)
            children.setdefault(process.ppid(), []).append(pid)
    found = {}
    for mark in marks:
        family = [pid for pid in own if own[pid] == mark] if mark else []  # No mark is the rest of the host.
        for pid in family:
            family.extend(child for child in children.get(pid, ()) if not own[child])
        found[mark] = {each.pid: Identity(each.started_ms, mark) for each in map(started, family) if each}
    return found


class Listed(Protocol):
    """A process as a card's driver lists it."""

    @property
    def pid(self) -> int: ...
    @property
    def memory_mib(self) -> int | None: ...


def identify(processes: Iterable[Listed], known: Mapping[int, Identity]) -> dict[int, Identity]:
    """By process id. An unmarked MPS server is left out: it works for its clients, which are listed themselves."""
    found = {}
    for listed in processes:
        try:
            process = psutil.Process(listed.pid)
            identity = Identity(started_ms(process), _mark(process, known))
            small = (listed.memory_mib or 0) <= _MPS_SERVER_MOST_MIB
            if identity.mark or not small or process.name() != _MPS_SERVER:
                found[listed.pid] = identity
        except _UNREADABLE:
            found[listed.pid] = known.get(listed.pid, Identity())
    return found


def kill(pid: int, identity: Identity, signal_number: int = signal.SIGKILL) -> None:
    # psutil checks that the id has not passed to another process since the Process was made.
    with suppress(*_UNREADABLE):
        process = psutil.Process(pid)
        if started_ms(process) == identity.started_ms:
            process.send_signal(signal_number)


def _mark(process: psutil.Process, known: Mapping[int, Identity]) -> str:
    """Its own, or its nearest marked ancestor's. Setting a process's title overwrites its environment."""
    ancestors: list[psutil.Process] = []
    with suppress(*_UNREADABLE):
        ancestors = process.parents()
    return next(filter(None, (_own_mark(each, known) for each in (process, *ancestors))), "")


def _own_mark(process: psutil.Process, known: Mapping[int, Identity]) -> str:
    if contained := allocation_of(process.pid):
        return contained
    with suppress(*_UNREADABLE):
        if mark := process.environ().get(ALLOCATION_VARIABLE):
            return mark
    with suppress(*_UNREADABLE):
        if (earlier := known.get(process.pid)) and earlier.started_ms == started_ms(process):
            return earlier.mark
    return ""
