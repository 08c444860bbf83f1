"""The part of the host's control groups that one node service owns."""

import errno
import os
from contextlib import suppress
from pathlib import Path

import psutil

from rackwise.facts.names import clipped
from rackwise.runtime.startup import StartupError
from rackwise_node.cgroups import device_filter, names
from rackwise_node.cgroups.group import Group
from rackwise_node.settings import NodeSettings

CONTROLLERS = ("cpu", "memory", "pids")

_LIMITED = {"cpu": "CPU time", "memory": "host memory", "pids": "number of processes"}
_OWN_LEAF = "rackwise-service"


class GroupTree:
    """Makes and finds the groups of a service's jobs, below its own group or one that was delegated to it."""

    def __init__(self) -> None:
        self.root: Group | None = None
        """It exists only while it holds a job. None if this service cannot make groups."""
        self.obstacle = ""
        """Why it cannot."""
        self.missing_controllers: list[str] = []

    @classmethod
    def of_service(cls, settings: NodeSettings, state: Path) -> "GroupTree":
        tree = cls()
        try:
            if settings.observe_only or not settings.contain_jobs:
                tree.obstacle = "the node is observe-only" if settings.observe_only else "contain_jobs is off"
            else:
                tree._take_root(settings.control_group, names.service_name(state))
        except OSError as error:
            tree.obstacle = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or ""
            if settings.control_group:
                raise StartupError(f"control_group cannot be used: {tree.obstacle}") from None
        return tree

    def gaps(self) -> list[str]:
        """What this service cannot hold a job to, and why."""
        if self.root is None:
            return [clipped(f"jobs get no control groups: {self.obstacle}")] * bool(self.obstacle)
        why = f"{self.root.path.parent} does not pass down that controller"
        return [clipped(f"jobs' {_LIMITED[name]} is not limited: {why}") for name in self.missing_controllers]

    def pool(self, node: str) -> Group | None:
        """The parent of the node's jobs that booked no host memory."""
        return self.root and self.root / names.pool_name(node)

    def job(self, node: str, allocation_id: str, rank: int, *, books_memory: bool) -> Group | None:
        parent = self.root if books_memory else self.pool(node)
        return parent and parent / names.job_name(allocation_id, rank)

    def make(self, job: Group) -> None:
        for group in (*reversed(_parents(job)), job):
            group.make()
            group.pass_controllers_down(CONTROLLERS)

    def remove(self, job: Group) -> None:
        job.remove()
        with suppress(OSError):  # They hold other jobs.
            for parent in _parents(job):
                parent.path.rmdir()

    def _take_root(self, delegated: Path | None, name: str) -> None:
        base = Group(delegated) if delegated else _own_group()
        if not (base.path / "cgroup.subtree_control").exists():
            raise OSError(errno.ENOTDIR, "it is not a control group of version 2", base.path)
        if os.geteuid():
            raise OSError(errno.EPERM, "the node service is not root")
        (probe := base / f"{name}-probe").make()
        try:
            _try_device_filter(probe)
            with suppress(OSError):  # Groups without limits still tell whose a process is.
                _enable_controllers(base)
            self.missing_controllers = sorted(set(CONTROLLERS) - set(probe.read("cgroup.controllers").split()))
        finally:
            probe.remove()
        self.root, self.obstacle = base / name, ""


def _parents(job: Group) -> list[Group]:
    """Up to the service's root, nearest first."""
    depth = 1 if job.path.parent.name.startswith("rackwise-") else 2
    return [Group(path) for path in job.path.parents[:depth]]


def _own_group() -> Group:
    mounts = (each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2")
    if (mount := next(mounts, None)) is None or not (own := names.path_of("self")):
        raise OSError(errno.ENOENT, "this host has no control groups of version 2")
    path = Path(mount, own.lstrip("/"))
    return Group(path.parent if path.name == _OWN_LEAF else path)


def _try_device_filter(probe: Group) -> None:
    """Twice, since replacing a filter needs more of the kernel than attaching one."""
    try:
        for _ in range(2):
            device_filter.attach(probe.path, [])
    except OSError as error:
        hint = " (it needs CAP_SYS_ADMIN and CAP_NET_ADMIN)" if error.errno == errno.EPERM else ""
        raise OSError(error.errno, f"a device filter cannot be attached: {error.strerror}{hint}") from None


def _enable_controllers(base: Group) -> None:
    """The kernel refuses while the group has a process, so a service that has it to itself steps down into a leaf.

    Not in a systemd service's group, where the next start would then fail.
    """
    try:
        base.pass_controllers_down(CONTROLLERS)
    except OSError:
        if base.read("cgroup.procs").split() != [str(os.getpid())] or base.path.suffix == ".service":
            raise
        (base / _OWN_LEAF).make()
        (base / _OWN_LEAF).add(os.getpid())
        base.pass_controllers_down(CONTROLLERS)
