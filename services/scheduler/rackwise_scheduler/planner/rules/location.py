"""Is the node somewhere that the job may be?"""

from dataclasses import dataclass

from rackwise.facts.selector import Requirement, Selector
from rackwise_scheduler.planner.index.columns import NodeFlag
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Mask, Rows
from rackwise_scheduler.planner.model.decision import Cause, Shortfall
from rackwise_scheduler.planner.model.demand import ShardDemand
from rackwise_scheduler.planner.model.facts import NodeFacts
from rackwise_scheduler.planner.rules.kinds import NodeFlagRule, NodeRule, Reads

_SITES_SHOWN = 4


@dataclass(frozen=True, kw_only=True)
class _HasLabelRule(NodeRule):
    reads: Reads = Reads.NODE

    def admits(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Mask:
        keys = filter(None, (shard.keep_within, shard.segment_within))
        has_labels = Selector(requirements=tuple(Requirement(key, frozenset(), negated=False) for key in keys))
        return fleet.labels.matching(has_labels, len(fleet.nodes))[rows]

    def describe(self, fleet: IndexedFleet, row: int, shard: ShardDemand) -> Shortfall:
        name = fleet.nodes[row].name
        if shard.keep_within and shard.keep_within not in fleet.nodes[row].labels:
            return Shortfall(name, f"node {name} has no {shard.keep_within} label, which keep_within needs")
        return Shortfall(name, f"node {name} has no {shard.segment_within} label, which the job's segments need")


@dataclass(frozen=True, kw_only=True)
class _SiteRule(NodeRule):
    """It names no node, so that an explanation tells a tenant nothing of the other sites."""

    reads: Reads = Reads.NODE

    def admits(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Mask:
        in_sites = Selector(requirements=(Requirement("site", shard.sites, negated=False),))
        return fleet.labels.matching(in_sites, len(fleet.nodes))[rows]

    def describe(self, fleet: IndexedFleet, row: int, shard: ShardDemand) -> Shortfall:
        sites = " or ".join(sorted(shard.sites)[:_SITES_SHOWN]) + " or ..." * (len(shard.sites) > _SITES_SHOWN)
        return Shortfall("", f"the job's tenant is confined to site {sites}, and the node is not there")


@dataclass(frozen=True, kw_only=True)
class _PlannedDrainRule(NodeRule):
    reads: Reads = Reads.STATE

    def admits(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Mask:
        drain_at_ns = fleet.columns.drain_at_ns[rows]
        admitted: Mask = (drain_at_ns == 0) | (drain_at_ns > shard.cut_short_until_ns)
        return admitted

    def describe(self, fleet: IndexedFleet, row: int, shard: ShardDemand) -> Shortfall:
        name, drain = fleet.nodes[row].name, fleet.next_drain(row)
        assert drain is not None
        lent = "until then it takes a job whose max_duration and grace end in time"
        return Shortfall(name, f"node {name} is in {drain.domain}, which {drain.text}; {lent}")


def _held(fleet: IndexedFleet, node: NodeFacts) -> str:
    domain = next(each for each in fleet.power.domains_of[fleet.row_of[node.name]] if each in fleet.holds)
    return f"is in {domain}, which is on hold" + (f" ({fleet.holds[domain]})" if fleet.holds[domain] else "")


def _unpowered(fleet: IndexedFleet, node: NodeFacts) -> str:
    down = fleet.power.feeds.down
    feeds = [
        f"{pdu} is down" + (f" ({down[pdu]})" if down[pdu] else "")
        for pdu in fleet.power.group_of(fleet.row_of[node.name])
    ]
    return f"has no power: {', and '.join(feeds[:2])}"


HAS_LABEL = _HasLabelRule(cause=Cause("LABEL_MISSING"), applies=lambda shard: shard.keep_within or shard.segment_within)
IN_TENANTS_SITE = _SiteRule(cause=Cause("SITE_NOT_ALLOWED"), applies=lambda shard: shard.sites)
NOT_CUT_SHORT = _PlannedDrainRule(
    cause=Cause("DRAIN_PLANNED", waiting_could_help=True, is_set_by_operator=True),
    applies=lambda shard: shard.cut_short_until_ns,
)
POWERED = NodeFlagRule(
    cause=Cause("FEED_DOWN", waiting_could_help=True, is_set_by_operator=True), flag=NodeFlag.UNPOWERED, text=_unpowered
)
NOT_ON_HOLD = NodeFlagRule(
    cause=Cause("DOMAIN_HELD", waiting_could_help=True, is_set_by_operator=True),
    applies=lambda shard: not shard.adopting,
    flag=NodeFlag.ON_HOLD,
    text=_held,
)
