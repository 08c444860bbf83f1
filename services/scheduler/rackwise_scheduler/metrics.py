"""The scheduler's metrics. None names a tenant, a user or a job."""

from collections import Counter
from collections.abc import AsyncIterator

from rackwise.errors import RackwiseError
from rackwise.facts.selector import parse_selector
from rackwise.runtime.telemetry.metrics.gauges import Gauge, Sample, flag, in_turns, word
from rackwise.runtime.telemetry.metrics.instruments import are_metrics_on, meter
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.v1 import allocation_pb2 as pb
from rackwise_scheduler.planner import DEFAULT_POOL, WHOLE_MILLI
from rackwise_scheduler.state.state import State

ALLOCATIONS = Gauge("rackwise.allocations", "Allocations that hold something: active, evicting or releasing.")
QUEUE_JOBS = Gauge("rackwise.queue.jobs", "Jobs that wait.")
QUEUE_OLDEST = Gauge("rackwise.queue.oldest", "How long the oldest of them has waited.", "s")
POOL_GPUS = Gauge("rackwise.pool.gpus", "A pool's GPUs.")
POOL_AVAILABLE = Gauge("rackwise.pool.available_gpus", "Those that are in service, and wholly free.")
POOL_ALLOCATED = Gauge("rackwise.pool.allocated_gpus", "Those that are booked, with a share as its fraction.")
POOL_SPILLED = Gauge("rackwise.pool.spilled", "The GPU memory that its jobs have in host memory.", "By")
VIEW_STALE = Gauge("rackwise.view.stale", "1 while grants that depend on that service are refused.")
VIEW_AGE = Gauge("rackwise.view.age", "How long ago the view of that service was known to be complete.", "s")
POWER_USED = Gauge("rackwise.power.used", "What counts against a domain's limit.", "W")
POWER_LIMIT = Gauge("rackwise.power.limit", "A domain's usable limit: its cap, less the margin.", "W")
POWER_OVER = Gauge("rackwise.power.over_budget", "How far a domain with an alarm is over its limit, or else 0.", "W")
POWER_FLOORS = Gauge("rackwise.power.shared.floors", "The floors of a domain's cards that share power.", "W")
POWER_LIMITS = Gauge("rackwise.power.shared.limits", "Their power limits, added up.", "W")
POWER_HELD_BACK = Gauge("rackwise.power.shared.held_back_gpus", "Those that would draw more than their limits allow.")
POWER_STUCK = Gauge("rackwise.power.shared.stuck_gpus", "Those whose limits cannot be changed now.")

_grants = meter.create_counter("rackwise.grants", description="Jobs that were granted, once that was durable.")
_refusals = meter.create_counter("rackwise.refusals", description="Jobs that were neither granted nor queued.")
_endings = meter.create_counter("rackwise.endings", description="Allocations that ended, queued ones included.")
_alarms = meter.create_counter("rackwise.power.alarms", description="Times that a domain has gone over its limit.")
_waits = meter.create_histogram(
    "rackwise.queue.wait",
    "s",
    "How long a job had been queued when it was granted.",
    explicit_bucket_boundaries_advisory=(1, 10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600),
)

_HOLDING = (pb.ALLOCATION_STATE_ACTIVE, pb.ALLOCATION_STATE_EVICTING, pb.ALLOCATION_STATE_RELEASING)
_ENDED = (pb.ALLOCATION_STATE_RELEASING, pb.ALLOCATION_STATE_RELEASED)
_EVERY_NODE = parse_selector("selector", "")


def count_refusal(error: RackwiseError) -> None:
    if are_metrics_on():
        _refusals.add(1, {"reason": error.reason})


def count_alarm(domain: str) -> None:
    _alarms.add(1, {"domain": domain})


def count_commits(state: State) -> None:
    """At the commit, so that a grant that is taken back, or asked for again, is not counted."""

    def count(before: pb.Allocation | None, after: pb.Allocation) -> None:
        was = pb.ALLOCATION_STATE_PENDING if before is None else before.state
        if after.state == pb.ALLOCATION_STATE_ACTIVE and was == pb.ALLOCATION_STATE_PENDING:
            _grants.add(1, {"pool": _pool(after), "simulated": flag(any(shard.simulated for shard in after.shards))})
            if before is not None:
                waited_ns = after.grant_time.ToNanoseconds() - before.queue_time.ToNanoseconds()
                _waits.record(max(waited_ns, 0) / NS_PER_SECOND, {"pool": _pool(after)})
        elif after.state in _ENDED and was not in _ENDED:
            _endings.add(1, {"reason": pb.EndReason.Name(after.end_reason).removeprefix("END_REASON_")})

    if are_metrics_on():
        state.allocations.observe_commits(count, from_now=True)


async def scheduler_gauges(state: State) -> AsyncIterator[Sample]:
    """What rests on a stale view is unknown, and so is left out."""
    views = state.views
    for view in views.all:
        yield VIEW_STALE, int(view.is_stale()), {"view": view.mirror.service}
        if (age_seconds := view.age_seconds()) is not None:
            yield VIEW_AGE, age_seconds, {"view": view.mirror.service}
    parts = [_jobs]
    if not views.inventory.is_stale():
        parts += [_pools] if views.facility.is_stale() else [_pools, _power]
    for part in parts:
        async for sample in part(state):
            yield sample


async def _jobs(state: State) -> AsyncIterator[Sample]:
    counts: Counter[tuple[str, int]] = Counter()
    oldest_ns: dict[str, int] = {}
    spilled_mib, committed = Counter[str](), state.allocations.committed
    async for allocation in in_turns(committed.stored.values()):
        counts[pool := _pool(allocation), allocation.state] += 1
        if allocation.state == pb.ALLOCATION_STATE_PENDING:
            queued_ns = allocation.queue_time.ToNanoseconds()
            oldest_ns[pool] = min(queued_ns, oldest_ns.get(pool, queued_ns))
        elif any(grant.spill_mib for grant in allocation.shards[0].devices) and not allocation.HasField("stop_time"):
            spilled_mib[pool] += sum(shard.share_use.spilled_mib for shard in committed.whole(allocation).shards)
    for pool in {*spilled_mib, *(name for name, each in state.sharing.pools.committed.items() if each.spill_mib)}:
        yield POOL_SPILLED, spilled_mib[pool] << 20, {"pool": pool}
    for pool in {DEFAULT_POOL, *state.sharing.pools.committed, *(pool for pool, _ in counts)}:
        yield QUEUE_JOBS, counts[pool, pb.ALLOCATION_STATE_PENDING], {"pool": pool}
        for holding in _HOLDING:
            name = word(pb.AllocationState.Name(holding), "ALLOCATION_STATE_")
            yield ALLOCATIONS, counts[pool, holding], {"pool": pool, "state": name}
    for pool, queued_ns in oldest_ns.items():
        yield QUEUE_OLDEST, max(state.clock.now_ns() - queued_ns, 0) / NS_PER_SECOND, {"pool": pool}


async def _pools(state: State) -> AsyncIterator[Sample]:
    fleet = state.fleet
    state.sharing.pool(DEFAULT_POOL)  # Which brings the fleet's pools up to date.
    async for pool in in_turns(fleet.pools.by_name):
        for simulated in (False, True) if pool in fleet.pools.by_name else ():
            stats = state.capacity.count(_EVERY_NODE, pool, simulated=simulated)
            if stats.total_devices:
                labels = {"pool": pool, "simulated": flag(simulated)}
                yield POOL_GPUS, stats.total_devices, labels
                yield POOL_AVAILABLE, stats.available_devices, labels
                yield POOL_ALLOCATED, stats.allocated_gpu_milli / WHOLE_MILLI, labels


async def _power(state: State) -> AsyncIterator[Sample]:
    fleet, power = state.fleet, state.fleet.power
    async for domain in in_turns({*power.limits, *(domain for domain, rows in power.rows_in.items() if rows)}):
        simulated = any(fleet.nodes[row].simulated for row in power.rows_in.get(domain, ()))
        labels = {"domain": domain, "level": domain.partition(":")[0], "simulated": flag(simulated)}
        used_watts = power.used_watts(domain)
        yield POWER_USED, used_watts, labels
        if limit := power.limits.get(domain):
            yield POWER_LIMIT, limit.watts, labels
            over_watts = max(used_watts, state.power.enforced_watts(domain)) - limit.watts
            yield POWER_OVER, max(over_watts, 0) if domain in state.alarms.committed else 0, labels
        if limit and (shared := state.power.summary(domain)):
            yield POWER_FLOORS, shared.floor_watts, labels
            yield POWER_LIMITS, shared.limit_watts, labels
            yield POWER_HELD_BACK, shared.held_back_gpus, labels
            yield POWER_STUCK, shared.stuck_gpus, labels


def _pool(allocation: pb.Allocation) -> str:
    return allocation.job.pool or DEFAULT_POOL
