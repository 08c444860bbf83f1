"""The names of Rackwise's control groups, which tell whose a process is.

rackwise-SERVICE/job-ALLOCATION.RANK/WORKLOAD                  for a job that booked host memory
rackwise-SERVICE/unbooked-NODE/job-ALLOCATION.RANK/WORKLOAD    for one that booked none
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

INIT = "init"
"""The group of the process that holds a job's namespaces, which is not the job's own work."""

_JOB = re.compile(r"/rackwise-[0-9a-f]{12}/(?:unbooked-[^/]+/)?job-([^/]+)\.\d+/([^/]+)")


def service_name(state: Path) -> str:
    return f"rackwise-{hashlib.sha256(bytes(state.resolve())).hexdigest()[:12]}"


def pool_name(node: str) -> str:
    return f"unbooked-{node}"


def job_name(allocation_id: str, rank: int) -> str:
    return f"job-{allocation_id}.{rank}"


def path_of(pid: int | str) -> str:
    """Its place in the hierarchy of version 2; empty if it has gone, or the host has none."""
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/cgroup").read_bytes().decode(errors="surrogateescape").splitlines()
        return next((line.removeprefix("0::") for line in lines if line.startswith("0::")), "")
    return ""


def allocation_of(pid: int) -> str:
    """Empty for a process in no job's group. A job that this service itself runs in does not count."""
    around = _JOB.findall(path_of("self")) if (found := _JOB.findall(path_of(pid))) else []
    return next((job for job, workload in found if (job, workload) not in around and workload != INIT), "")
