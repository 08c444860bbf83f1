"""Pure rules: a job's terms, as admission sees them."""

from functools import lru_cache

from rackwise.v1.job_pb2 import WORKLOAD_CLASS_BATCH, Job
from rackwise.v1.pool_pb2 import Pool
from rackwise.v1.trust_pb2 import TRUST_TIER_SHARED_KEY
from rackwise_scheduler.admission import NEVER, Owner, Policy
from rackwise_scheduler.planner import FULL_POWER

_shared_owner = lru_cache(maxsize=4096)(Owner)


def group_of(job: Job) -> str:
    return f"{job.tenant}/{job.spread_group}" if job.spread_group else ""


def owner_of(job: Job, default_grace_ns: int, policy: Policy) -> Owner:
    grace_ns = job.grace.ToNanoseconds() if job.HasField("grace") else default_grace_ns
    batch = job.workload_class == WORKLOAD_CLASS_BATCH
    terms = batch, job.external, job.priority, job.preemptible, grace_ns
    return _shared_owner(job.tenant, job.user, job.pool, *terms, policy.is_guaranteed(job.tenant, job.pool))


def longest_ns(job: Job, owner: Owner) -> int:
    return job.max_duration.ToNanoseconds() + owner.grace_ns if job.HasField("max_duration") else NEVER


def least_tier(job: Job, pool: Pool) -> int:
    """0 if it needs no proof."""
    needs_a_pass = job.external or job.HasField("max_verdict_age")
    return max(job.min_trust_tier, pool.min_trust_tier, TRUST_TIER_SHARED_KEY if needs_a_pass else 0)


def own_floor_watts(job: Job) -> int:
    return FULL_POWER if job.full_power else job.min_gpu_watts
