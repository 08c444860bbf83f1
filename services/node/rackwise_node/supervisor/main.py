"""Supervises one workload. It reads its plan as JSON on standard input, and shares a folder with the node service.

output.N    the workload's output, unless it has a terminal
orders      lines of JSON that the service appends: a signal, and for a stop its grace, its reason,
            and the executions beside this one that it must outlast
streams     a socket for its input and its terminal's output, which are never on disk
terminal    a flag that it has one
start.json  whether its program could be started, and where
exit.json   written last
"""

import errno
import fcntl
import json
import math
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn

from rackwise_node.supervisor import linux
from rackwise_node.supervisor.confinement import confine, fork_into, set_oom_score
from rackwise_node.supervisor.family import Family
from rackwise_node.supervisor.output_file import open_output
from rackwise_node.supervisor.streams import Streams

TIMED_OUT_STATUS = 124
LOST_STATUS, CANNOT_RUN_STATUS, NOT_FOUND_STATUS = 125, 126, 127

_POLL_SECONDS = 0.02
_ENGINE_SECONDS = 60
_START_SECONDS = 60
_SHOWN_CHARACTERS = 512
_SCRIPT_DESCRIPTOR = 100


def _copy_of_script(text: bytes) -> str:
    """Its path. The file has no name, and goes with the last process that has it open."""
    if sys.platform == "linux":
        descriptor = os.memfd_create("script")
    else:
        descriptor, path = tempfile.mkstemp()
        Path(path).unlink()
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        file.write(text)
    os.lseek(descriptor, 0, os.SEEK_SET)
    # Out of the way of the low numbers, which scripts redirect.
    return f"/dev/fd/{fcntl.fcntl(descriptor, fcntl.F_DUPFD, _SCRIPT_DESCRIPTOR)}"


def _execute(command: list[str], environment: dict[str, str]) -> NoReturn:
    """As `env` would, which gives sh a script that names no interpreter."""
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        path = shutil.which(command[0], path=environment.get("PATH")) or command[0]
        os.execve("/bin/sh", ["sh", path, *command[1:]], environment)


def _become_workload(plan: dict[str, Any], streams: Streams, report: int) -> NoReturn:
    """Writes lines of JSON to `report`, which closes when the program starts."""
    doing, status = "it cannot be confined", CANNOT_RUN_STATUS
    try:
        streams.give_to_workload()
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(ignored, signal.SIG_DFL)
        set_oom_score("self", plan.get("oom_score", 0))
        confine(plan.get("group", ""), plan.get("sandbox"), plan["user"], plan["directory"])
        doing, started = plan["directory"], {}
        try:
            os.chdir(doing)  # As the user, who may not be let in where root is.
        except OSError:
            if not plan.get("fallback_directory"):
                raise
            doing = started["fallback_directory"] = plan["fallback_directory"]
            os.chdir(doing)
        os.write(report, f"{json.dumps(started)}\n".encode())
        doing = plan["command"][0]
        if script := plan.get("script"):
            plan["command"][script[0]] = _copy_of_script(bytes.fromhex(script[1]))
        _execute(plan["command"], plan["environment"])
    except OSError as error:
        status = NOT_FOUND_STATUS if isinstance(error, FileNotFoundError) else CANNOT_RUN_STATUS
        message = f"{doing[:_SHOWN_CHARACTERS]}: {error.strerror}"
        if status == NOT_FOUND_STATUS and plan["user"] and doing == plan["command"][0] and "/" not in doing:
            message += "; a job has your PATH only with -e PATH"
        failure = {"exit_status": status, "message": message}
        os.write(report, f"{json.dumps(failure)}\n".encode())
        os.write(2, f"rackwise: {failure['message']}\n".encode())
    finally:
        os._exit(status)


def _wait(family: Family, streams: Streams, orders: IO[str], timeout_seconds: float) -> dict[str, str]:
    """Returns how it ended: when its first process has, or during a stop when all have, or when its time is up."""
    ending = {"outcome": "EXITED", "message": ""}
    timeout_at, kill_at = time.monotonic() + (timeout_seconds or math.inf), math.inf
    awaited: list[Path] = []
    while True:
        streams.copy(_POLL_SECONDS)
        family.reap()
        for order in map(json.loads, orders.readlines()):
            if is_stop := order["grace_seconds"] is not None:
                if kill_at == math.inf:
                    ending = {"outcome": "STOPPED", "message": order["reason"]}
                kill_at = min(kill_at, time.monotonic() + order["grace_seconds"])
                awaited += [Path(orders.name).parent.with_name(name) for name in order.get("outlasts", ())]
            if order["signal"]:
                (family.signal_all if is_stop else family.signal_leader)(signal.Signals[f"SIG{order['signal']}"])
        awaited = [each for each in awaited if each.exists() and not (each / "exit.json").exists()]
        if family.status is not None and (kill_at == math.inf or not (family.members() or awaited)):
            return ending
        if timeout_at <= min(time.monotonic(), kill_at):  # Also if it was told to stop, and did not.
            return {"outcome": "TIMED_OUT", "message": f"it took more than {timeout_seconds:g} s"}
        if kill_at <= time.monotonic():
            return ending


def _supervise(folder: Path, plan: dict[str, Any], report: int) -> dict[str, Any]:
    linux.turn_on(linux.PR_SET_CHILD_SUBREAPER)
    start_ns, group, uid = time.time_ns(), plan.get("group", ""), plan["user"]["uid"] if plan["user"] else os.geteuid()
    streams = Streams(folder, has_input=plan.get("has_input", False), terminal_size=plan.get("terminal_size"), uid=uid)
    try:
        streams.users_file = open_output(plan["output"]) if plan.get("output") else None
    except OSError as error:
        message = f"cannot write its output to {plan['output']['path'][:_SHOWN_CHARACTERS]}: {error.strerror}"
        failure = {"exit_status": CANNOT_RUN_STATUS, "message": message}
        os.write(report, f"{json.dumps(failure)}\n".encode())
        return {**failure, "outcome": "EXITED", "end_ns": time.time_ns()}
    if not (leader := fork_into(plan.get("sandbox"))):
        _become_workload(plan, streams, report)
    os.close(report)
    streams.keep_in_supervisor()
    family = Family(leader, group, has_descendants=bool(plan["user"]))  # An engine's helpers are its own to end.
    with (folder / "orders").open() as orders:
        ending = _wait(family, streams, orders, plan["timeout_seconds"])
    family.kill()
    limited = group or plan.get("container_group", "")
    if _has_oom_kills(limited) or (family.status and _engine_saw_oom_kill(folder, plan)):
        ending = {"outcome": "OUT_OF_MEMORY", "message": plan["out_of_memory"]}
    for command in plan["clean_up"]:  # Killing an engine's client does not end its container.
        _run(command, plan)
    if limited:
        with suppress(OSError):  # Then it goes with its job's.
            Path(limited).rmdir()
    end_ns = time.time_ns()
    streams.drain()
    code = os.waitstatus_to_exitcode(family.status or 0)
    exit_status = TIMED_OUT_STATUS if ending["outcome"] == "TIMED_OUT" else code if code >= 0 else 128 - code
    times = {"start_ns": start_ns, "end_ns": end_ns}
    return {**ending, **times, "exit_status": exit_status, "terminal_bytes": streams.scrollback.written_bytes}


def _has_oom_kills(group: str) -> bool:
    with suppress(OSError):
        return bool(group) and "oom_kill 0\n" not in Path(group, "memory.events").read_text()
    return False


def _engine_saw_oom_kill(folder: Path, plan: dict[str, Any]) -> bool:
    """Podman 4.3 never says so itself: its monitor leaves the word in the folder that it was started in."""
    return (folder / "oom").exists() or _run(plan.get("ask_if_out_of_memory"), plan) == b"true\n"


def _run(command: list[str] | None, plan: dict[str, Any]) -> bytes:
    """Runs one of the engine's commands, and returns what it printed."""
    if command:
        with suppress(OSError, subprocess.TimeoutExpired):
            return subprocess.run(command, env=plan["environment"], capture_output=True, timeout=_ENGINE_SECONDS).stdout
    return b""


def _await_start(report: int) -> dict[str, Any]:
    """What the workload's first process reported. One that hangs on a file system counts as started."""
    lines = b""
    while select.select([report], [], [], _START_SECONDS)[0]:
        if not (data := os.read(report, 1 << 16)):
            if not lines:
                return {"exit_status": LOST_STATUS, "message": "it was killed before it could start"}
            break
        lines += data
    return {key: value for line in lines.splitlines() for key, value in json.loads(line).items()}


def write_exit(folder: Path, result: dict[str, Any]) -> None:
    _write_whole(folder / "exit.json", result)


def _write_whole(path: Path, content: dict[str, Any]) -> None:
    path.with_suffix(".draft").write_text(json.dumps(content))
    path.with_suffix(".draft").replace(path)


def main(folder: str, lock: str) -> None:
    plan = json.load(sys.stdin)
    os.set_inheritable(int(lock), False)  # It is held for as long as this process lives, and by no other.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    reading, report = os.pipe()
    if os.fork():
        os.close(report)
        _write_whole(Path(folder, "start.json"), _await_start(reading))
    else:
        write_exit(Path(folder), _supervise(Path(folder), plan, report))
