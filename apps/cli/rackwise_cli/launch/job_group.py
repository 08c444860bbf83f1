"""Reads a local job's control group, which needs neither a token nor the node service."""

from contextlib import suppress
from pathlib import Path

import psutil

from rackwise.launchers import EXECUTION_GROUP


def job_group(pid: int) -> Path | None:
    """That of the job whose command has this first process."""
    with suppress(OSError, StopIteration):
        mount = next(each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2")
        lines = Path(f"/proc/{pid}/cgroup").read_text(errors="surrogateescape").splitlines()
        return Path(mount, next(line.removeprefix("0::/") for line in lines if line.startswith("0::/"))).parent
    return None


def has_executions(group: Path | None) -> bool:
    with suppress(OSError):  # The job has been reset.
        return group is not None and any(map(_is_populated, group.glob(f"{EXECUTION_GROUP}*")))
    return False


def ran_out_of_memory(group: Path | None) -> bool:
    with suppress(OSError):  # The job has been reset, or its host limits no memory.
        return group is not None and "oom_kill 0\n" not in (group / "memory.events").read_text()
    return False


def _is_populated(group: Path) -> bool:
    with suppress(OSError):  # It goes when its execution ends.
        return "populated 1" in (group / "cgroup.events").read_text()
    return False
