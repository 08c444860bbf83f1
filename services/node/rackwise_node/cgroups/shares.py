"""Pure rules: how a node's CPU and host memory are divided among its jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rackwise.v1.allocation_pb2 import Shard
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import Job

FIRST_TO_BE_KILLED = 1000
"""The oom_score_adj of work that booked no memory. The host's own programs can leave less than its pool allows."""

_MILLI_PER_WEIGHT = 50  # The kernel's weights end at 10,000, which is then 500 cores.
_MOST_WEIGHT = 10_000


@dataclass(frozen=True, slots=True)
class Shares:
    """What the jobs of one node may use when all of them want more."""

    cpu_weights: Mapping[str, int]  # By allocation.
    pool_cpu_weight: int  # For all the jobs that booked no memory, together.
    pool_memory_mib: int


def memory_limit_mib(job: Job, shard: Shard) -> int:
    """0 for a job that booked none. A task's GPU memory counts as its own host memory while it is swapped out."""
    return job.host_memory_mib and max(shard.host_memory_mib, job.host_memory_mib)


def shares_of(cpu_milli: int, host_memory_mib: int, shards: Sequence[AssignedShard]) -> Shares:
    """The jobs that booked none of something share what the others have left."""
    jobs = {each.allocation_id: each.job for each in shards}
    unbooked = sum(not job.cpu_milli for job in jobs.values())
    spare_milli = max(cpu_milli - sum(job.cpu_milli for job in jobs.values()), 0) // max(unbooked, 1)
    millis = {key: job.cpu_milli or spare_milli for key, job in jobs.items()}
    return Shares(
        {key: _weight(milli) for key, milli in millis.items()},
        _weight(sum(millis[key] for key, job in jobs.items() if not job.host_memory_mib)),
        max(host_memory_mib - sum(memory_limit_mib(each.job, each.shard) for each in shards), 0),
    )


def _weight(milli: int) -> int:
    return min(max(milli // _MILLI_PER_WEIGHT, 1), _MOST_WEIGHT)
