"""What a runner asks of the drivers. Each starts its own kind of workload, inside `Runners.starting`."""

from collections.abc import Iterable

from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.runner.shard import Shard


class Driver:
    """Looks after one kind of workload. Every driver is asked about every shard, and passes over the others'."""

    def recover(self, node: str) -> Iterable[str]:
        """The allocations of which its own files tell, though the journal may have been lost."""
        return ()

    def holds(self, shard: Shard) -> bool:
        """Whether it has started what the shard was booked for."""
        return False

    def why_over(self, shard: Shard, assigned: AssignedShard) -> str:
        """Why the allocation must be released, since its workload has gone; empty while it need not."""
        return ""

    async def stop(self, shard: Shard, assigned: AssignedShard, grace_seconds: float) -> None:
        """Sends SIGTERM to every process of its workloads. Their reset kills them when the grace is over."""

    def withdraw(self, shard: Shard, reason: str) -> None:
        """Keeps its workloads from starting again, since the runner is about to kill their processes."""

    async def wait(self, shard: Shard) -> None:
        """Once its processes have gone, and before its devices are reset. It must not wait for long."""
