"""What the two clients' grants have in common."""

from rackwise.errors import FailedPreconditionError
from rackwise.limits import MIN_LEASE_SECONDS
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_PENDING, Allocation

ENDED_ERRORS = (FailedPreconditionError,)
"""Only these show that an allocation has ended. Neither an outage nor a scheduler with no record stops a holder."""

_LONGEST_PAUSE_SECONDS = 5.0


class GrantView:
    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation
        """As last heard of. Inside the `with` block, each renewal refreshes it."""

    @property
    def id(self) -> str:
        return self.allocation.id

    @property
    def node(self) -> str:
        """The first, for a job on several."""
        return self.nodes[0]

    @property
    def nodes(self) -> list[str]:
        return [shard.node for shard in self.allocation.shards]

    @property
    def uuids(self) -> list[str]:
        return [device.uuid for shard in self.allocation.shards for device in shard.devices]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} on {self.node}: {', '.join(self.uuids) or 'no GPUs'}>"

    def _is_active(self) -> bool:
        """A scheduler that was restored from a backup may take a running job to be still in the queue."""
        return self.allocation.state in (ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_PENDING)

    def _renew_seconds(self) -> float:
        """A job without a lease renews too, since that is how it learns of an eviction while its grace lasts.

        It is the time from one try's start to the next one's, so a try that hangs leaves another within the lease.
        """
        job = self.allocation.job
        spans = [seconds for span in (job.lease, job.grace) if (seconds := span.ToTimedelta().total_seconds())]
        return min([_LONGEST_PAUSE_SECONDS, *(max(seconds, MIN_LEASE_SECONDS) / 3 for seconds in spans)])
