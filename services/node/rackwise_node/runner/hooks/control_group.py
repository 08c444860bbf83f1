"""Gives a job a control group with its limits."""

import asyncio
import logging
from collections.abc import Sequence

from rackwise.errors import FailedPreconditionError
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import Job
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.interface import BackendError
from rackwise_node.cgroups.group import Group
from rackwise_node.cgroups.shares import FIRST_TO_BE_KILLED, memory_limit_mib, shares_of
from rackwise_node.cgroups.tree import GroupTree
from rackwise_node.machine import Machine
from rackwise_node.runner.hooks.hook import Hook
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.killing import kill_group
from rackwise_node.runner.shard import Prepared, Shard
from rackwise_node.settings import NodeSettings

log = logging.getLogger(__name__)

_MIB = 1 << 20


class ControlGroupHook(Hook):
    """Makes the group that holds a job's processes to what it booked. Each workload gets a group below it."""

    name = "control-group"

    def __init__(self, machine: Machine, settings: NodeSettings, holdings: Holdings, tree: GroupTree) -> None:
        self._machine, self._settings, self._holdings, self._tree = machine, settings, holdings, tree
        self._dividing = asyncio.Lock()

    def applies(self, prepared: Prepared) -> bool:
        workload = prepared.workload
        return (workload.kind in (Kind.LOCAL, Kind.COMMAND) or workload.is_nested) and self._tree.root is not None

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        job = prepared.assigned.job
        group = shard.group or self._group(prepared.assigned, books_memory=bool(job.host_memory_mib))
        assert group is not None
        shard.write_ahead(group=group.path)
        try:
            self._tree.make(group)
            group.limit("pids.max", self._settings.max_job_processes)
            if job.host_memory_mib:
                _limit_memory(group, memory_limit_mib(job, prepared.assigned.shard))
        except OSError as error:
            raise FailedPreconditionError(f"cannot make the control group {group.path}: {error.strerror}") from None
        await self.divide([shard])

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        if group := shard.group:
            await kill_group(group)
            try:
                self._tree.remove(group)
            except OSError as error:
                raise BackendError(f"cannot remove the control group {group.path}: {error.strerror}") from None

    def left_behind(self, assigned: AssignedShard) -> Group | None:
        """The shard's group, by its name alone."""
        groups = (self._group(assigned, books_memory=each) for each in (True, False))
        return next((group for group in groups if group and group.exists()), None)

    async def divide(self, shards: Sequence[Shard]) -> None:
        """Sets what depends on the node's other jobs. Lowering a limit blocks while the kernel reclaims memory."""
        if shards:
            async with self._dividing:
                await asyncio.to_thread(self._divide, shards, self._holdings.assignment.shards)

    def _divide(self, shards: Sequence[Shard], assigned: Sequence[AssignedShard]) -> None:
        jobs = {each.allocation_id: each.job for each in assigned}
        shares = shares_of(self._machine.cpu_milli, self._machine.host_memory_mib, assigned)
        for shard in shards:
            if (group := shard.group) and shard.id in jobs:
                try:
                    group.limit("cpu.weight", shares.cpu_weights[shard.id])
                    if not jobs[shard.id].host_memory_mib:
                        (pool := Group(group.path.parent)).limit("cpu.weight", shares.pool_cpu_weight)
                        if not self._machine.simulated:  # Its memory is not this host's.
                            _limit_memory(pool, shares.pool_memory_mib)
                except OSError as error:
                    log.error("cannot limit a job", extra={"allocation": shard.id, "cause": error.strerror})

    def _group(self, assigned: AssignedShard, *, books_memory: bool) -> Group | None:
        return self._tree.job(self._machine.name, assigned.allocation_id, assigned.rank, books_memory=books_memory)


def workload_group(job: Group, name: str) -> Group:
    """Makes it. The kernel kills all of a workload's processes together, since half a job only holds its cards."""
    (group := job / name).make()
    group.limit("memory.oom.group", 1)
    return group


def oom_score_of(job: Job) -> int:
    """When the whole host runs out of memory, the kernel kills the jobs that booked none first."""
    return 0 if job.host_memory_mib else FIRST_TO_BE_KILLED


def out_of_memory_message(job: Job) -> str:
    if job.host_memory_mib:
        return f"it ran out of host memory, of which it booked {job.host_memory_mib:,} MiB"
    return "it ran out of host memory: it booked none, so it had only what other jobs have not booked"


def _limit_memory(group: Group, mib: int) -> None:
    group.limit("memory.swap.max", 0)
    group.limit("memory.max", mib * _MIB)
