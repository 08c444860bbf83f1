"""The system calls that Python 3.11 lacks."""

import ctypes
import os
import sys

CLONE_NEWNS, CLONE_NEWIPC, CLONE_NEWPID = 0x20000, 0x8000000, 0x20000000
MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_BIND, MS_REC, MS_SLAVE = 2, 4, 8, 0x1000, 0x4000, 0x80000
PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 36, 38


def turn_on(option: int) -> None:
    """Does nothing on another system than Linux."""
    if sys.platform == "linux":
        _call("prctl", option, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def join_namespace(descriptor: int) -> None:
    _call("setns", descriptor, 0)


def mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    _call(
        "mount",
        os.fsencode(source),
        os.fsencode(target),
        kind.encode() or None,
        ctypes.c_ulong(flags),
        options.encode() or None,
    )


def _call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
