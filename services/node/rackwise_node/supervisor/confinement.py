"""Puts a workload's first process in its control group and its job's namespaces, and makes it its user."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from rackwise_node.supervisor import linux

TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
"""A job has its own of each. A working directory below the host's stays within its reach."""


class User(TypedDict):
    """A Unix account's ids."""

    uid: int
    gid: int
    groups: list[int]


class Sandbox(TypedDict):
    """What keeps a job's commands apart from other tenants'."""

    init_pid: int
    folders: dict[str, str]  # By where the job sees it, the host's folder that only this job or its tenant has.


def fork_into(sandbox: Sandbox | None) -> int:
    """Only a child can enter a PID namespace, so this process's later children would be there too."""
    if sandbox:
        for kind in ("pid", "ipc"):
            with Path(f"/proc/{sandbox['init_pid']}/ns/{kind}").open("rb") as namespace:
                linux.join_namespace(namespace.fileno())
    return os.fork()


def set_oom_score(pid: int | str, score: int) -> None:
    """Its children inherit it. 0 leaves it as it is, and so does a host that does not allow the change."""
    if score:
        with suppress(OSError):
            Path(f"/proc/{pid}/oom_score_adj").write_text(str(score))


def confine(group: str, sandbox: Sandbox | None, user: User | None, directory: str) -> None:
    """In the child, before it runs anything of the tenant's."""
    if group:
        Path(group, "cgroup.procs").write_text("0")
    if user is None:
        return
    linux.turn_on(linux.PR_SET_NO_NEW_PRIVS)
    if os.geteuid() != user["uid"]:
        os.setgroups(user["groups"])
        os.setgid(user["gid"])
        if sandbox:
            _mount_own_folders(sandbox["folders"], user["uid"], os.path.realpath(directory))
        os.setuid(user["uid"])


def _mount_own_folders(folders: dict[str, str], uid: int, directory: str) -> None:
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("none", "/", linux.MS_REC | linux.MS_SLAVE)  # The host's later mounts arrive, and none goes back.
    # Opened first, since each mount may hide the others' sources.
    sources = {place: os.open(source, os.O_PATH | os.O_DIRECTORY) for place, source in folders.items()}
    kept = None
    if any(directory.startswith(f"{os.path.realpath(place)}/") for place in TEMPORARY_FOLDERS):
        with suppress(OSError), _acting_as(uid):  # Or a job could name a folder that only root may reach.
            kept = os.open(directory, os.O_PATH | os.O_DIRECTORY)
    for place, source in sources.items():
        linux.mount(f"/proc/self/fd/{source}", place, linux.MS_BIND)
    if kept is not None:
        with _acting_as(uid):
            Path(directory).mkdir(parents=True, exist_ok=True)
        linux.mount(f"/proc/self/fd/{kept}", directory, linux.MS_BIND | linux.MS_REC)
    linux.mount("proc", "/proc", linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOEXEC, "proc")
    _mount_own_terminals()


def _mount_own_terminals() -> None:
    """Another tenant's terminal belongs to the same user. Its own stays within reach, as the console."""
    if os.isatty(0):
        with suppress(FileNotFoundError):
            linux.mount(os.ttyname(0), "/dev/console", linux.MS_BIND)
    linux.mount("devpts", "/dev/pts", linux.MS_NOSUID | linux.MS_NOEXEC, "devpts", "newinstance,ptmxmode=666,mode=600")


@contextmanager
def _acting_as(uid: int) -> Iterator[None]:
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
