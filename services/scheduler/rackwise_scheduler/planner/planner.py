"""The planner's facade, which serves Allocate, `validate_only`, Explain, the queue and trace replay."""

from collections.abc import Collection, Sequence
from copy import copy

import numpy as np

from rackwise_scheduler.planner.capacity import Capacity
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.footprints import Footprints
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.transaction import Transaction
from rackwise_scheduler.planner.index.updates import Updates
from rackwise_scheduler.planner.model.arrays import Mask
from rackwise_scheduler.planner.model.decision import Placement, Plan, Refusal
from rackwise_scheduler.planner.model.demand import JobDemand, PowerTerms, ShardDemand
from rackwise_scheduler.planner.model.pace import Pace
from rackwise_scheduler.planner.model.record import record
from rackwise_scheduler.planner.power.draw import PowerRates
from rackwise_scheduler.planner.rules.kinds import Reads
from rackwise_scheduler.planner.search import explain
from rackwise_scheduler.planner.search.job_search import JobSearch
from rackwise_scheduler.planner.search.shard_search import Search
from rackwise_scheduler.planner.search.topology import Topology


@record
class Proposal:
    """The planner's answer for one job. It is put into words only when asked, against the fleet as it is then."""

    placements: tuple[Placement, ...]
    """Empty if the job fits nowhere."""
    _job: JobDemand
    allowed: Mask | None
    _search: Search

    @property
    def nodes(self) -> int:
        return self._job.nodes

    @property
    def shard(self) -> ShardDemand:
        """What was last searched for, which the planner may have narrowed to one model or vendor."""
        return self._search.ranking.shard

    @property
    def terms(self) -> PowerTerms:
        """With the cap that the planner chose, if it had to."""
        return self._search.terms

    def plan(self, examples: int = 1) -> Plan:
        return explain.plan(self._search, self.placements, self.allowed, examples)

    def refusal(self, examples: int = 1) -> Refusal:
        return explain.refusal(self._search, self._job, self.allowed, examples)

    def reason(self) -> str:
        """What the refusal of a job of one node would blame, without the cost of its words."""
        return explain.reason(self._search)

    def lacks_room(self) -> bool:
        """Whether nothing but a change on some node can help the job."""
        is_by_node = self._search.ranking.filter.reads is not Reads.ANYTHING
        return is_by_node and self._search.candidates(self.allowed) < self.nodes


class Planner:
    """Proposes where a job's shards go, or says why they fit nowhere. Only `update` changes anything for good."""

    def __init__(self, rates: PowerRates | None = None, pace: Pace | None = None) -> None:
        self._serve(IndexedFleet(rates or PowerRates(), pace or Pace()))

    def _serve(self, fleet: IndexedFleet) -> None:
        self._fleet, self._search, self.pace = fleet, JobSearch(fleet), fleet.pace
        self.fleet: Fleet = fleet
        self.update = Updates(fleet)
        self.capacity = Capacity(fleet, self._search.rankings)
        self.footprints = Footprints(fleet)

    def fork(self, pace: Pace) -> "Planner":
        """A planner for the fleet as it is now, whose work can be paused while this one goes on changing."""
        fork = copy(self)
        fork._serve(self._fleet.fork(pace))
        return fork

    def place(self, job: JobDemand, allowed: Mask | None = None) -> Proposal:
        found = self._search.find(job, allowed)
        return Proposal(found.placements or (), job, allowed, found.search)

    def may_fit(self, job: JobDemand, allowed: Mask | None = None) -> bool:
        """For a large job this is far cheaper than `place`. It is never too strict, and seldom too hopeful."""
        return self._search.may_fit(job, allowed)

    def unplaced(self, job: JobDemand, allowed: Mask | None) -> Proposal:
        """For a job that is refused before any node is looked at."""
        return Proposal((), job, allowed, Search(self._fleet, self._search.rankings.of(job.shard), job.power))

    def in_rank_order(self, job: JobDemand, placements: Sequence[Placement]) -> list[Placement] | None:
        """For shards that have moved since `place` put them in order. None if they do not make whole segments."""
        if job.nodes == 1 or not job.levels:
            return list(placements)
        topology, rows = Topology(self._fleet, job), [self._fleet.row_of[each.node] for each in placements]
        if topology.room(rows) < len(rows):
            return None
        return [placements[place] for place in topology.in_rank_order(np.array(rows)).tolist()]

    def what_if(self) -> Transaction:
        return Transaction(self._fleet)

    @property
    def position(self) -> int:
        """It moves with each update of a node's row."""
        return self._fleet.commits.position

    def changed_rows(self, position: int) -> set[int] | None:
        """Those that have been updated since that position; None if any may have been."""
        return self._fleet.commits.since(position)

    def mask_of(self, names: Collection[str]) -> Mask | None:
        """The rows of these nodes. No names allow every node, which is None."""
        if not names:
            return None
        allowed = np.zeros(len(self.fleet.nodes), np.bool_)
        allowed[[self.fleet.row_of[name] for name in names if name in self.fleet.row_of]] = True
        return allowed
