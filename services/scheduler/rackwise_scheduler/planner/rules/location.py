"""Is the node somewhere that the job may be?"""

from dataclasses import dataclass

from rackwise.facts.selector import Requirement, Selector
from rackwise_scheduler.planner.columns import Mask, NodeFlag, Rows
from rackwise_scheduler.planner.decision import Cause, Shortfall
from rackwise_scheduler.planner.demand import ShardDemand
from rackwise_scheduler.planner.facts import NodeFacts
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.rules.kinds import NodeFlagRule, NodeRule


@dataclass(frozen=True, kw_only=True)
class _HasLabelRule(NodeRule):
    def admits(self, fleet: Fleet, rows: Rows, shard: ShardDemand) -> Mask:
        has_label = Selector(requirements=(Requirement(shard.keep_within, frozenset(), negated=False),))
        return fleet.labels.matching(has_label, len(fleet.nodes))[rows]

    def describe(self, fleet: Fleet, row: int, shard: ShardDemand) -> Shortfall:
        name = fleet.nodes[row].name
        return Shortfall(name, f"node {name} has no {shard.keep_within} label, which keep_within needs")


def _held(fleet: Fleet, node: NodeFacts) -> str:
    domain = next(each for each in fleet.power.domains_of[fleet.row_of[node.name]] if each in fleet.holds)
    return f"is in {domain}, which is on hold" + (f" ({fleet.holds[domain]})" if fleet.holds[domain] else "")


def _unpowered(fleet: Fleet, node: NodeFacts) -> str:
    down = fleet.power.feeds.down
    feeds = [
        f"{pdu} is down" + (f" ({down[pdu]})" if down[pdu] else "")
        for pdu in fleet.power.group_of(fleet.row_of[node.name])
    ]
    return f"has no power: {', and '.join(feeds[:2])}"


HAS_LABEL = _HasLabelRule(cause=Cause("LABEL_MISSING"), applies=lambda shard: shard.keep_within)
POWERED = NodeFlagRule(cause=Cause("FEED_DOWN", waiting_could_help=True), flag=NodeFlag.UNPOWERED, text=_unpowered)
NOT_ON_HOLD = NodeFlagRule(
    cause=Cause("DOMAIN_HELD", waiting_could_help=True),
    applies=lambda shard: not shard.adopting,
    flag=NodeFlag.ON_HOLD,
    text=_held,
)
