"""The driver of a process that a launcher on this host, such as `rackwise run`, starts as its own user."""

import asyncio
import signal
from typing import NamedTuple

from rackwise.errors import FailedPreconditionError
from rackwise.launchers import EVICTION_SIGNAL
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.cgroups.group import Group
from rackwise_node.processes.marks import Identity, Started, carries_mark, is_parent, kill, marked
from rackwise_node.runner.driver import Driver
from rackwise_node.runner.hooks.control_group import oom_score_of, out_of_memory_message, workload_group
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.runners import Runners
from rackwise_node.runner.shard import Prepared, Shard, Workload
from rackwise_node.supervisor.confinement import set_oom_score

_GROUP = "run"


class Launched(NamedTuple):
    """A shard that is ready for its launcher's process."""

    prepared: Prepared
    is_contained: bool


class LocalDriver(Driver):
    """Puts a launcher's process in its job's control group, and ends the job with its launcher."""

    async def start(self, runners: Runners, allocation_id: str, launcher: Started, first: Started | None) -> Launched:
        """A launcher in another PID namespace is left to its lease."""
        workload = Workload(Kind.LOCAL, launcher=launcher if launcher.is_alive() else None)
        async with runners.starting(allocation_id, workload) as (shard, prepared):
            # The caller could name any process, but only one that it started itself has the job's mark.
            if first and shard.group and is_parent(launcher.pid, first.pid) and carries_mark(first, allocation_id):
                try:
                    workload_group(shard.group, _GROUP).add(first.pid)
                except OSError as error:
                    raise FailedPreconditionError(f"cannot join the job's control group: {error.strerror}") from None
                set_oom_score(first.pid, oom_score_of(prepared.assigned.job))
                return Launched(prepared, is_contained=True)
            shard.write_ahead(has_uncontained_work=True)
            return Launched(prepared, is_contained=False)

    def holds(self, shard: Shard) -> bool:
        return Kind.LOCAL in shard.record.kinds

    def why_over(self, shard: Shard, assigned: AssignedShard) -> str:
        if (group := _group_of(shard)) and group.ran_out_of_memory() and not group.is_populated():
            return out_of_memory_message(assigned.job)
        if shard.record.launcher and not shard.is_launcher_alive():
            return "the `rackwise run` that held it has gone"
        return ""

    async def stop(self, shard: Shard, assigned: AssignedShard, grace_seconds: float) -> None:
        """The launcher hears first, so that it waits for all. Without a group it sends the SIGTERM itself."""
        group, launcher = _group_of(shard), shard.record.launcher
        if launcher and shard.is_launcher_alive():
            family = {} if group else await asyncio.to_thread(marked, shard.record.mark, {})
            for pid, identity in family.items():
                kill(pid, identity, signal.SIGCONT)
            # The caller named its launcher, and could have named any process.
            if any(is_parent(launcher.pid, pid) for pid in (group.pids() if group else family)):
                for number in (EVICTION_SIGNAL, signal.SIGCONT):
                    kill(launcher.pid, Identity(launcher.started_ms), number)
        if group:
            for number in (signal.SIGTERM, signal.SIGCONT):
                group.signal(number)


def _group_of(shard: Shard) -> Group | None:
    return group if shard.group and (group := shard.group / _GROUP).exists() else None
