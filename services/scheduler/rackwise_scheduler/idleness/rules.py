"""Pure rules: for how long a job has been idle, and what its pool makes of that."""

from collections.abc import Mapping
from datetime import UTC

from rackwise.runtime.timing.clock import NS_PER_SECOND, timestamp
from rackwise.v1.allocation_pb2 import Allocation, IdleWarning
from rackwise.v1.pool_pb2 import IDLE_ACTION_EVICT, Pool
from rackwise_scheduler.admission import Holder

DEFAULT_NOTICE_NS = 15 * 60 * NS_PER_SECOND
IDLE = "its GPUs are idle"
"""How every notice begins."""


def cards_idle_ns(holder: Holder, by_card: Mapping[str, int]) -> int | None:
    """For how long all its cards have been idle. None if the use of one is unknown."""
    least_ns = None
    for share in (share for placement in holder.placements for share in placement.devices):
        if (idle_ns := by_card.get(share.uuid)) is None:
            return None
        least_ns = idle_ns if least_ns is None else min(least_ns, idle_ns)
    return least_ns or 0


def job_idle_ns(allocation: Allocation, cards_ns: int, now_ns: int) -> int:
    """The wait for an image, or for its other shards, is not a submitted job's own doing."""
    if allocation.HasField("attempt") and not allocation.attempt.HasField("start"):
        return 0
    began = allocation.attempt.start.time if allocation.HasField("attempt") else allocation.grant_time
    return max(min(cards_ns, now_ns - began.ToNanoseconds()), 0)


def why_left_alone(allocation: Allocation) -> str:
    if allocation.attempt.is_replica:
        return "it is one of the replicas that its service must have"
    return "it was adopted" * allocation.adopted


def warning_for(allocation: Allocation, pool: Pool, idle_ns: int, now_ns: int) -> IdleWarning | None:
    """The one that it should have now. One that it has stands for as long as it has been idle ever since."""
    if not pool.HasField("idle_after") or idle_ns < pool.idle_after.ToNanoseconds():
        return None
    given, evicts = allocation.idle_warning, bool(pool.when_idle)
    stands = allocation.HasField("idle_warning") and 0 <= now_ns - given.time.ToNanoseconds() <= idle_ns
    if stands and given.HasField("eviction_time") == evicts and given.only_if_wanted == _only_if_wanted(pool):
        return given
    notice_ns = pool.idle_notice.ToNanoseconds() if pool.HasField("idle_notice") else DEFAULT_NOTICE_NS
    eviction_time = timestamp(now_ns + notice_ns) if evicts else None
    return IdleWarning(time=timestamp(now_ns), eviction_time=eviction_time, only_if_wanted=_only_if_wanted(pool))


def notice(warning: IdleWarning) -> str:
    if not warning.HasField("eviction_time"):
        return f"{IDLE}; release them if it no longer needs them"
    when = f"{warning.eviction_time.ToDatetime(UTC):%Y-%m-%d %H:%M:%S} UTC"
    if warning.only_if_wanted:
        return f"{IDLE}; unless they do some work by {when}, it is evicted once another job waits for them"
    return f"{IDLE}; unless they do some work by {when}, it is evicted"


def _only_if_wanted(pool: Pool) -> bool:
    return bool(pool.when_idle) and pool.when_idle != IDLE_ACTION_EVICT
