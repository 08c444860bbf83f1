"""The engine's options that hold a container to what its job booked. The container stays in its engine's own group."""

from collections.abc import Sequence
from pathlib import Path

from rackwise.v1.allocation_pb2 import Shard
from rackwise.v1.job_pb2 import Job
from rackwise_node.cgroups.group import Group
from rackwise_node.cgroups.shares import FIRST_TO_BE_KILLED, memory_limit_mib
from rackwise_node.cgroups.tree import GroupTree
from rackwise_node.settings import NodeSettings

_SHARES_PER_CORE, _LEAST_SHARES, _MOST_SHARES = 1024, 2, 262_144
_LEAST_MEMORY_MIB = 6  # Docker refuses a lower limit.
_HIERARCHY = Path("/sys/fs/cgroup")  # Podman uses version 2 only where it is mounted here.
_REMOTE_OPTIONS = ("--remote", "-r", "--url", "--connection", "-c")
_PLACING_OPTIONS = ("--cgroup-parent", "--cgroups", "--pod")


def process_bound(settings: NodeSettings) -> str:
    return f"--pids-limit={settings.max_job_processes}"


def own_limits(job: Job, shard: Shard) -> list[str]:
    """For a container that has the job's whole booking to itself. Podman and Docker have these in common."""
    options = _killed_first(job)
    if job.host_memory_mib:
        memory = f"{max(memory_limit_mib(job, shard), _LEAST_MEMORY_MIB)}m"
        options += [f"--memory={memory}", f"--memory-swap={memory}"]  # The second counts both, so it allows no swap.
    if job.cpu_milli:
        shares = job.cpu_milli * _SHARES_PER_CORE // 1000
        options.append(f"--cpu-shares={min(max(shares, _LEAST_SHARES), _MOST_SHARES)}")
    return options


def can_nest(engine: Sequence[str], tree: GroupTree, settings: NodeSettings) -> bool:
    """Whether the engine can make a container's group below its job's. Docker's daemon takes only systemd's slices."""
    given = {each.partition("=")[0] for each in (*engine, *settings.container_options)}
    is_own_podman = Path(engine[0]).name == "podman" and given.isdisjoint((*_REMOTE_OPTIONS, *_PLACING_OPTIONS))
    return is_own_podman and tree.root is not None and not tree.missing_controllers and _is_in_hierarchy(tree.root)


def nested_in(group: Group, job: Job) -> list[str]:
    """For Podman. Its monitor stays outside, so that it outlives an out-of-memory kill."""
    parent = f"--cgroup-parent=/{group.path.relative_to(_HIERARCHY)}"
    return ["--cgroup-manager=cgroupfs", "--cgroups=no-conmon", parent, *_killed_first(job)]


def _killed_first(job: Job) -> list[str]:
    return [] if job.host_memory_mib else [f"--oom-score-adj={FIRST_TO_BE_KILLED}"]


def _is_in_hierarchy(group: Group) -> bool:
    return (_HIERARCHY / "cgroup.controllers").exists() and group.path.is_relative_to(_HIERARCHY)
