"""The last hook, after which a driver starts the workload. Its undoing ends every workload of the shard."""

from collections.abc import Sequence
from dataclasses import dataclass

from rackwise.errors import RackwiseError
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.backends.interface import BackendError
from rackwise_node.runner.driver import Driver
from rackwise_node.runner.hooks.hook import Hook
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.killing import Killer
from rackwise_node.runner.shard import Prepared, Shard


@dataclass(frozen=True, slots=True)
class WorkloadHook(Hook):
    """Notes that a workload may run from now on, and how its processes are found."""

    name = "workload"

    scheduler: SchedulerLink
    drivers: Sequence[Driver]
    killer: Killer

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        kind = prepared.workload.kind
        is_contained = kind is None or (kind in (Kind.LOCAL, Kind.COMMAND) and shard.group is not None)
        shard.write_ahead(has_run=True, has_uncontained_work=shard.record.has_uncontained_work or not is_contained)

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        failures = []
        for driver in self.drivers:
            try:
                driver.withdraw(shard, assigned.end_message or "its allocation has ended")
            except OSError as error:  # Its processes are killed all the same.
                failures.append(f"cannot change {error.filename}: {error.strerror}")
        try:
            await self.killer.kill_all(shard, assigned)
        except BackendError as failure:
            raise BackendError(f"its processes cannot be ended: {failure}") from None
        for driver in self.drivers:
            await driver.wait(shard)
        if failures:
            raise BackendError("; ".join(failures))
        if shard.record.declines_requeue:
            try:
                await self.scheduler.release(shard.record.node, shard.id, "nobody would start its workload again")
            except RackwiseError as error:
                raise BackendError(f"the scheduler cannot be told to end it: {error.message}") from None
