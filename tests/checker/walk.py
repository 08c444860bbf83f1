"""Walks the scheduler's history in order, and puts each event to the rules."""

from tests.checker.alarms import wrong_alarms
from tests.checker.booked_watts import wrongly_booked
from tests.checker.capacity import over_capacity
from tests.checker.eligibility import ineligible
from tests.checker.facts import Facts
from tests.checker.holdings import Holdings
from tests.checker.life import LIVE, illegal_step, renamed
from tests.checker.location import misplaced
from tests.checker.mig import illegal_mig
from tests.checker.pools import against_pool
from tests.checker.power import PowerDraw
from tests.checker.request import not_as_asked
from tests.checker.submissions import wrong_attempts
from tests.checker.tenancy import Tenancy, wrongly_evicted


def check(history):
    """Returns the violations, each as a sentence. None means that the history keeps every guarantee."""
    violations = []
    scheduler = history.of_scheduler()
    for service, changes in (
        ("inventory", history.nodes),
        ("facility", history.facility),
        ("attestation", history.verdicts),
        ("scheduler", scheduler),
    ):
        for due, change in enumerate(changes, 1):
            if change.event.revision != due:
                violations.append(f"{service} has revision {change.event.revision} where {due} is due")
                break
    walk = _Walk(history)
    for change in scheduler:
        if hasattr(change, "mark"):
            walk.facts.apply_mark(change)
        if hasattr(change, "pool"):
            walk.facts.apply_pool(change)
        if hasattr(change, "layout"):
            violations += walk.change_layout(change)
        walk.tenancy.apply(change)
        if not hasattr(change, "allocation"):
            continue
        job = change.allocation.job
        subject = f"revision {change.event.revision}: {job.tenant}/{job.id} ({change.allocation.id})"
        violations += [f"{subject} {problem}" for problem in walk.step(change.allocation)]
    return [*violations, *wrong_alarms(history), *wrong_attempts(history)]


class _Walk:
    def __init__(self, history):
        self.facts = Facts(history)
        self.tenancy = Tenancy(self.facts)
        self._holdings = Holdings()
        self._power = PowerDraw(self.facts, self._holdings)
        self._renames = {(old, each.node.name) for each in history.nodes for old in each.node.former_names}
        self._allocations = {}
        self._live_ids = {}

    def step(self, allocation):
        before = self._allocations.get(allocation.id)
        self._allocations[allocation.id] = allocation
        yield from illegal_step(before and self._as_renamed(before, allocation), allocation)
        yield from wrongly_evicted(before, allocation)
        yield from self._second_live_allocation(allocation)
        is_grant = allocation.shards and not (before and before.shards)
        if is_grant:
            self._power.recount(self.facts.wind_to(allocation.basis))
        self._holdings.replace(before, allocation)
        self._power.recount({shard.node for each in (before, allocation) if each for shard in each.shards})
        if is_grant:
            yield from self._judge_grant(allocation)

    def change_layout(self, change):
        uuid, subject = change.layout.device_uuid, f"revision {change.event.revision}: the layout of"
        if (was := self.facts.layouts.get(uuid)) and (was.node, change.layout.node) in self._renames:
            if (was.profile, was.starts) != (change.layout.profile, change.layout.starts):
                yield f"{subject} {uuid} changes with the name of its node"
            self.facts.apply_layout(change)
            return
        if holders := self._holdings.on_device[uuid]:
            yield f"{subject} {uuid} changes while {min(holders)} holds it"
        if uuid in self.facts.layouts and not change.event.removed:
            yield f"{subject} {uuid} is replaced without a reset"
        self.facts.apply_layout(change)

    def _as_renamed(self, before, after):
        """A shard may follow its host to a new name, and go nowhere else."""
        steps = [(old.node, new.node) for old, new in zip(before.shards, after.shards, strict=False)]
        if self._renames.isdisjoint(steps):
            return before
        return renamed(before, [new if (old, new) in self._renames else old for old, new in steps])

    def _second_live_allocation(self, allocation):
        live = self._live_ids.setdefault((allocation.job.tenant, allocation.job.id), set())
        if allocation.state not in LIVE:
            live.discard(allocation.id)
        elif allocation.id not in live:
            if live:
                yield f"is a second live allocation of its job, beside {min(live)}"
            live.add(allocation.id)

    def _judge_grant(self, allocation):
        yield from self.facts.unrecorded(allocation.basis)
        if unknown := list(self._unknown_hardware(allocation)):
            yield from unknown
            return
        for shard in allocation.shards:
            yield from not_as_asked(allocation.job, shard, self.facts)
            yield from ineligible(allocation, shard, self.facts)
            yield from against_pool(allocation, shard, self.facts, self._holdings)
            yield from illegal_mig(allocation, shard, self.facts, self._holdings)
            yield from over_capacity(shard, self.facts, self._holdings)
        yield from self.tenancy.beyond_limits(allocation)
        yield from misplaced(allocation, self.facts)
        yield from wrongly_booked(allocation, self.facts)
        yield from self._power.over_limit(allocation)

    def _unknown_hardware(self, allocation):
        for shard in allocation.shards:
            if shard.node not in self.facts.nodes:
                yield f"is on {shard.node}, which inventory did not have"
                continue
            for grant in shard.devices:
                if self.facts.device(shard.node, grant.uuid) is None:
                    yield f"has {grant.uuid}, which {shard.node} did not have"
