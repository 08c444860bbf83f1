"""Runs a command on this host, as the calling user, on the devices of a grant."""

import atexit
import ctypes
import marshal
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from rackwise import Allocation, Client, Grant, UnavailableError
from rackwise.launchers import (
    ALLOCATION_VARIABLE,
    DEVICE_VARIABLES,
    EVICTION_SIGNAL,
    started_ms,
    with_shim,
    without_shim,
)
from rackwise.v1.node_pb2 import HostProcess, PrepareShardRequest, PrepareShardResponse
from rackwise_cli.launch import gate
from rackwise_cli.launch.holding import say
from rackwise_cli.launch.job_group import has_executions, job_group, ran_out_of_memory
from rackwise_cli.launch.mps import require_mps_reach
from rackwise_cli.launch.signals import ENDING, Aside, handling

_POLL_SECONDS = 0.02
_OUT_OF_MEMORY_SECONDS = 15
_WORD_SECONDS = 0.2
_RESTART_SECONDS = 20.0
_PR_SET_CHILD_SUBREAPER = 36
CANNOT_RUN, NOT_FOUND = 126, 127  # As a shell has them.

_SET_BY_THIS_PROGRAM = ("GRPC_VERBOSITY", "LC_CTYPE")
_REAL_TIME = range(signal.SIGRTMIN, signal.SIGRTMAX + 1) if sys.platform == "linux" else ()
_PASSED_ON = (*ENDING, signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF, signal.SIGXCPU, *_REAL_TIME)


def unrunnable(program: str, environment: Mapping[str, str]) -> int:
    """The exit status for a program that cannot be started, found before anything is booked; otherwise 0."""
    if shutil.which(program, path=environment.get("PATH")):
        return 0
    exists = "/" in program and Path(program).exists()
    say(f"{program}: {'it cannot be executed' if exists else 'command not found'}")
    return CANNOT_RUN if exists else NOT_FOUND


def run_here(client: Client, command: Sequence[str], environment: Mapping[str, str], grant: Grant) -> int:
    _adopt_orphans()
    inherited = psutil.Process().children()  # From a shell that replaced itself with this command.
    reading, writing = os.pipe()
    os.set_inheritable(reading, True)
    waiting = [sys.executable, "-I", "-S", gate.__file__, str(reading)]
    child = subprocess.Popen(waiting, env={**os.environ, ALLOCATION_VARIABLE: grant.id}, close_fds=False)
    os.close(reading)
    with os.fdopen(writing, "wb") as opening:
        request = PrepareShardRequest(
            node=grant.node, allocation_id=grant.id, launcher=_named(os.getpid()), process=_named(child.pid)
        )
        prepared = Aside(lambda: _prepare(client, request)).result()
        require_mps_reach(prepared.environment)
        if prepared.shard.shard.simulated:
            say("these GPUs are simulated, so the command gets their names and no hardware")
        variables = with_shim({**_callers_variables(), **environment, **prepared.environment})
        path = shutil.which(command[0], path=variables.get("PATH")) or command[0]
        job = _Job(child, grant, prepared, inherited)
        with handling((*_PASSED_ON, EVICTION_SIGNAL), lambda number, _: job.signals.append(number)):
            with suppress(BrokenPipeError), opening:
                opening.write(marshal.dumps((path, list(command), variables)))
            status = job.wait()
    if status == -signal.SIGINT and job.heard_ctrl_c:
        atexit.register(_die_of_ctrl_c)
    return status if status >= 0 else 128 - status


class _Job:
    """The command and all that it has started, which are this process's descendants."""

    def __init__(
        self,
        child: "subprocess.Popen[bytes]",
        grant: Grant,
        prepared: PrepareShardResponse,
        inherited: Sequence[psutil.Process],
    ) -> None:
        self.signals: list[int] = []
        self.heard_ctrl_c = False
        self._child, self._grant, self._prepared, self._inherited = child, grant, prepared, inherited
        self._is_stopping, self._has_said_why, self._kill_at = False, False, math.inf
        self._group = job_group(child.pid) if prepared.contained else None

    def wait(self) -> int:
        """Until the command has ended or, once the job was told to stop, until all of its processes have."""
        try:
            while True:
                self._reap()
                self._pass_on_signals()
                if self._grant.should_stop.is_set():
                    self._hear_of_end(self._grant.allocation)
                if self._child.returncode is not None and not (self._is_stopping and self._has_company()):
                    break
                if time.monotonic() >= self._kill_at:
                    self._signal_all(signal.SIGKILL)
                time.sleep(_POLL_SECONDS)
        finally:
            # An MPS client that is killed without its daemon's word can harm its neighbours, so the node ends those.
            if "CUDA_MPS_PIPE_DIRECTORY" not in self._prepared.environment:
                self._signal_all(signal.SIGKILL)
        if self._child.returncode == -signal.SIGKILL and not self._has_said_why:
            # A host that is short of memory is slow, and a release that came first would take the place of the cause.
            is_out_of_memory = ran_out_of_memory(self._group)
            if self._grant.should_stop.wait(_OUT_OF_MEMORY_SECONDS if is_out_of_memory else 1):
                self._hear_of_end(self._grant.allocation)
            elif is_out_of_memory:
                say("the job has ended: it ran out of host memory")
        return self._child.returncode

    def _reap(self) -> None:
        """Orphans that were adopted end here too."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child.pid:
                    self._child.returncode = os.waitstatus_to_exitcode(ended[1])

    def _pass_on_signals(self) -> None:
        while self.signals:
            number = self.signals.pop(0)
            if number == EVICTION_SIGNAL:
                self._begin_grace()
                # The scheduler's own word says more, and comes at about the same time unless the token has ended.
                if not self._has_said_why and not self._grant.should_stop.wait(_WORD_SECONDS):
                    self._say_why("the job is evicted, says its node")
            elif number in (signal.SIGINT, signal.SIGQUIT) and _has_the_terminal():
                self.heard_ctrl_c |= number == signal.SIGINT
            elif self._child.returncode is None:
                os.kill(self._child.pid, number)
            else:
                self._signal_all(number)

    def _hear_of_end(self, allocation: Allocation) -> None:
        why, is_evicted = allocation.end_message or "it was released", allocation.HasField("eviction_deadline")
        if is_evicted and not allocation.HasField("end_time"):
            self._say_why(f"the job is evicted, and has {_grace_seconds(allocation):.0f} s to stop: {why}")
        else:
            self._say_why(f"the job has ended: {why}")
        if not (is_evicted and self._prepared.contained):  # Otherwise the grace begins when the node says so.
            self._begin_grace()
        if self._is_stopping:  # The node ends the job at its deadline, and this is for when it cannot.
            self._kill_at = min(self._kill_at, time.monotonic() + _grace_seconds(allocation) * is_evicted)

    def _begin_grace(self) -> None:
        if not (self._is_stopping or self._prepared.contained):
            self._signal_all(signal.SIGTERM)
        self._is_stopping = True

    def _say_why(self, text: str) -> None:
        if not self._has_said_why:
            self._has_said_why = True
            say(text)

    def _has_company(self) -> bool:
        """What `rackwise exec` started in the job has the same grace, which a release would end."""
        return bool(self._processes()) or (time.monotonic() < self._kill_at and has_executions(self._group))

    def _processes(self) -> list[psutil.Process]:
        family = [child for child in psutil.Process().children() if child not in self._inherited]
        for child in family.copy():
            with suppress(psutil.Error):
                family += child.children(recursive=True)
        return family

    def _signal_all(self, number: int) -> None:
        for process in self._processes():
            with suppress(psutil.Error):
                process.send_signal(number)


def _prepare(client: Client, request: PrepareShardRequest) -> PrepareShardResponse:
    """It waits for a node service that is restarting, since the job may have waited long for its grant."""
    deadline = time.monotonic() + _RESTART_SECONDS
    while True:
        try:
            prepared: PrepareShardResponse = client.call(request)
            return prepared
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_WORD_SECONDS)


def _named(pid: int) -> HostProcess:
    return HostProcess(pid=pid, started_ms=started_ms(psutil.Process(pid)))


def _callers_variables() -> dict[str, str]:
    """As the caller's shell had them, but for any that would hide or limit a granted device."""
    at_start = psutil.Process().environ()
    left_out = (*DEVICE_VARIABLES, *_SET_BY_THIS_PROGRAM)
    own = {name: value for name, value in without_shim(os.environ).items() if name not in left_out}
    return own | {name: at_start[name] for name in _SET_BY_THIS_PROGRAM if name in at_start}


def _grace_seconds(allocation: Allocation) -> float:
    """By the scheduler's clock alone."""
    began_ms = allocation.eviction_time.ToMilliseconds() or time.time() * 1000
    return max(allocation.eviction_deadline.ToMilliseconds() - began_ms, 0) / 1000


def _has_the_terminal() -> bool:
    """Then the keyboard's signals have reached the command already, and a second would read as impatience."""
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _die_of_ctrl_c() -> None:
    """A shell takes any exit status to mean that the key was handled, and goes on with its loop or its script."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.raise_signal(signal.SIGINT)


def _adopt_orphans() -> None:
    """So that a process which detaches itself and drops its mark can still be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
