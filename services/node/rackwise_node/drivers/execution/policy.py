"""What a node's operator lets an execution do: which user it runs as, which programs, and with which mounts."""

import os
import pwd
import re
import stat
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rackwise.errors import FailedPreconditionError, PermissionDeniedError
from rackwise.v1.execute_pb2 import BindMount, Workload
from rackwise_node.settings import NodeSettings

OWN_ACCOUNT = "{user}"
"""In `execute_users`, it stands for the account that has the name of the job's user."""

_FIRST_PERSONS_UID = 1000


@dataclass(frozen=True, slots=True)
class User:
    """A Unix account that a workload runs as."""

    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


def user_named(name: str) -> User:
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        raise FailedPreconditionError(f"this host has no user {name}, whom Execute is set to run as") from None
    groups = tuple(os.getgrouplist(name, entry.pw_gid))
    if entry.pw_uid == 0 or 0 in groups:
        raise FailedPreconditionError(f"Execute never runs as root or in its group, so it cannot run as {name}")
    if os.geteuid() not in (0, entry.pw_uid):
        raise FailedPreconditionError(f"the node service is not root, so Execute cannot run as {name}")
    return User(name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def user_for(settings: NodeSettings, tenant: str, person: str) -> User:
    """A person's entry comes before their tenant's, and that before `execute_user`."""
    users = settings.execute_users
    if not (name := users.get(f"{tenant}/{person}", users.get(tenant, settings.execute_user))):
        raise PermissionDeniedError(f"this node has no user for tenant {tenant} to run as (execute_users)")
    if name != OWN_ACCOUNT:
        return user_named(name)
    if (user := user_named(person)).uid < _FIRST_PERSONS_UID or person in {settings.execute_user, *users.values()}:
        raise PermissionDeniedError(f"{person} is an account of this node's system or of other jobs, and no person's")
    return user


def listed_program(workload: Workload, programs: Mapping[str, Sequence[str]]) -> Workload:
    """Only its arguments and a replica's port are kept, since a variable or an output file would do as well as code."""
    name, *arguments = workload.command or [""]
    port = {key: value for key, value in workload.environment.items() if key == "PORT" and value.isdecimal()}
    plain = Workload(command=workload.command, environment=port, preferred_directory=workload.preferred_directory)
    if name not in programs or workload != plain:
        raise PermissionDeniedError(
            f"this node runs only {' and '.join(programs)}, with no variables, input or files, since anyone on its "
            "host may call it; `rackwise up` runs your own commands"
        )
    return Workload(command=[*programs[name], *arguments], environment=port, working_directory="/")


def job_uids(settings: NodeSettings) -> Container[int]:
    names, uids = {settings.execute_user, *settings.execute_users.values()}, set()
    for name in names:
        with suppress(KeyError):
            uids.add(pwd.getpwnam(name).pw_uid)
    return _WithEveryPerson(uids) if OWN_ACCOUNT in names else uids


@dataclass(frozen=True, slots=True)
class _WithEveryPerson:
    others: Container[int]

    def __contains__(self, uid: object) -> bool:
        return uid in self.others or (isinstance(uid, int) and uid >= _FIRST_PERSONS_UID)


def volume(mount: BindMount, permitted: Sequence[str], tenant: str, uids: Container[int]) -> str:
    """The engine's --volume for a mount that is permitted. `uids` are those that any tenant's jobs run as."""
    path = _resolved(mount.host_path)
    entries = [_Permitted.of(each, tenant) for each in permitted]
    around = [each for each in entries if path.is_relative_to(each.root)]
    if not around or ":" in str(path):
        raise PermissionDeniedError(f"this node does not permit mounting {mount.host_path} (permitted_mounts)")
    nearest = max(around, key=lambda each: (each.root, each.read_only))
    try:
        path.stat()
        # A job could put a link to any folder in the place of one on the way, before this check or after it.
        if folder := _open_to_jobs(nearest.written, uids):
            raise PermissionDeniedError(f"{nearest.written} is not safe to mount, since jobs can write to {folder}")
        if folder := _open_to_jobs(path, uids):
            raise PermissionDeniedError(f"jobs can write to {folder}, so mount that, and not {path.name} inside it")
    except OSError:
        raise FailedPreconditionError(f"{mount.host_path} does not exist on this node") from None
    read_only = mount.read_only or nearest.read_only
    inside = (each.written for each in entries if each.read_only and each.root.is_relative_to(path))
    if not read_only and (protected := next(inside, None)):
        raise PermissionDeniedError(f"{mount.host_path} holds {protected}, which is read-only, so mount it with :ro")
    return f"{path}:{mount.container_path}:{'ro' if read_only else 'rw'}"


@dataclass(frozen=True, slots=True)
class _Permitted:
    written: Path
    root: Path
    read_only: bool

    @classmethod
    def of(cls, entry: str, tenant: str) -> Self:
        written = re.sub(r":r[ow]$", "", entry).replace("{tenant}", tenant)
        return cls(Path(written), _resolved(written), entry.endswith(":ro"))


def _resolved(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _open_to_jobs(path: Path, uids: Container[int]) -> Path | None:
    """The first folder on the way to the path, through any links, in which a job could replace the next step."""
    path.stat()  # Which raises on a loop of links.
    for step in reversed((path, *path.parents)[:-1]):
        folder = _resolved(step.parent)
        outer, inner = folder.stat(), (folder / step.name).lstat()
        is_pinned = outer.st_mode & stat.S_ISVTX and inner.st_uid in (0, os.geteuid()) and inner.st_uid not in uids
        if outer.st_uid in uids or (outer.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not is_pinned):
            return folder
        if stat.S_ISLNK(inner.st_mode) and (found := _open_to_jobs(folder / (folder / step.name).readlink(), uids)):
            return found
    return None
