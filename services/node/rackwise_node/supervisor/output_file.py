"""Opens the user's own file for a workload's output, with no more rights than that user has."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import TypedDict

from rackwise_node.supervisor.confinement import User


class OutputFile(TypedDict):
    """Where a workload's output goes, beside its folder on the node."""

    path: str
    directories: list[str]  # A relative path is below the first of these that the user can enter.
    user: User
    homes: dict[str, str]  # By a shared account's home, the folder that the tenant has in its place.


def open_output(wanted: OutputFile) -> int:
    """To append to. Missing folders are made."""
    own_homes = {
        os.path.realpath(home): os.open(own, os.O_RDONLY | os.O_DIRECTORY) for home, own in wanted["homes"].items()
    }
    try:
        with _acting_as(wanted["user"]):
            entered = (each for each in wanted["directories"] if os.access(each, os.X_OK, effective_ids=True))
            path = PurePath(os.path.realpath(PurePath(next(entered, "/"), wanted["path"])))
            root = next((home for home in own_homes if path.is_relative_to(home)), "/")
            start = os.dup(own_homes[root]) if root in own_homes else os.open("/", os.O_RDONLY)
            return _open_below(start, path.relative_to(root).parts)
    finally:
        for descriptor in own_homes.values():
            os.close(descriptor)


def _open_below(folder: int, parts: tuple[str, ...]) -> int:
    """It follows no link, since one in /proc would lead into another job's own folders."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    try:
        for name in parts[:-1]:
            try:
                inner = os.open(name, flags, dir_fd=folder)
            except FileNotFoundError:
                with suppress(FileExistsError):  # Another job of its array has just made it.
                    os.mkdir(name, dir_fd=folder)
                inner = os.open(name, flags, dir_fd=folder)
            os.close(folder)
            folder = inner
        appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        descriptor = os.open(parts[-1] if parts else ".", appending, 0o666, dir_fd=folder)
    finally:
        os.close(folder)
    is_of_the_kernel = parts[0] in ("proc", "sys")
    if is_of_the_kernel or not (stat.S_ISREG(os.fstat(descriptor).st_mode) or parts == ("dev", "null")):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a plain file")
    return descriptor


@contextmanager
def _acting_as(user: User) -> Iterator[None]:
    if os.geteuid():
        yield
        return
    groups, gid = os.getgroups(), os.getegid()
    os.setgroups(user["groups"])
    os.setegid(user["gid"])
    os.seteuid(user["uid"])
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)
