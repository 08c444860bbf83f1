"""The planner proposes where a job's shards go, or says why they fit nowhere.

It is pure: no gRPC, protobuf, SQL or clock. Others import only the names below.

planner.py   the facade: `update` applies a change, `place` proposes and explains, and `what_if` opens a transaction
             Long work goes to a `fork`, where it can pause.
capacity.py  counts of what is free or eligible
footprints.py  what is set aside on many nodes, which a decision leaves free without booking it
shedding.py  what to cap or evict when a domain is over its limit
measuring.py  what a domain really draws
search/      the best node that has the power, the devices within it, and the explanation
scores/      a cost for each node that no rule refuses, by the pool's packing policy
rules/       which nodes and devices may serve a shard
sharing/     what a share takes of a card, by MPS, time slices or MIG
index/       the facts and bookings as numpy columns, with MIG layouts and what packing has learned
fleet.py     those facts and bookings, as others may read them
power/       the watts in use, from a card up to a site
model/       the values that go in and come out
"""

from rackwise_scheduler.planner import shedding
from rackwise_scheduler.planner.capacity import Capacity, Eligible, Spare
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.footprints import Footprint
from rackwise_scheduler.planner.index.card_kinds import CardKind, is_display_chip
from rackwise_scheduler.planner.index.card_use import mig_obstacle
from rackwise_scheduler.planner.index.levels import NO_DOMAIN
from rackwise_scheduler.planner.index.transaction import Transaction
from rackwise_scheduler.planner.index.updates import Updates
from rackwise_scheduler.planner.measuring import measured_node_watts, measured_watts
from rackwise_scheduler.planner.model.arrays import Indexes, Mask, Numbers, Reals
from rackwise_scheduler.planner.model.decision import (
    Cause,
    DeviceShare,
    Placement,
    Plan,
    PowerBasis,
    Refusal,
    Rejection,
    Shortfall,
)
from rackwise_scheduler.planner.model.demand import (
    FULL_POWER,
    WHOLE_MILLI,
    DeviceDemand,
    Fence,
    JobDemand,
    Mode,
    PowerTerms,
    ShardDemand,
)
from rackwise_scheduler.planner.model.facts import DeviceFacts, NodeFacts, Pass, PlannedDrain
from rackwise_scheduler.planner.model.mig_geometry import (
    PROFILE_NAME,
    TIERS,
    Geometry,
    Instance,
    MigWant,
    Profile,
    packed_starts,
)
from rackwise_scheduler.planner.model.pace import UNLIMITED, Pace, TooLongError
from rackwise_scheduler.planner.model.pools import DEFAULT_POOL, DEFAULT_QUANTUM_MS, Packing, PoolFacts, Pools
from rackwise_scheduler.planner.model.record import record
from rackwise_scheduler.planner.model.twins import twin_of
from rackwise_scheduler.planner.planner import Planner, Proposal
from rackwise_scheduler.planner.power.constraints import Constraints, constraints_of
from rackwise_scheduler.planner.power.draw import PowerRates, Reading, floor_of, shares_power
from rackwise_scheduler.planner.power.ledger import Limit
from rackwise_scheduler.planner.rules.entitlement import QUOTA_EXCEEDED
from rackwise_scheduler.planner.rules.trust import TIER_NAMES, lack_of_trust
from rackwise_scheduler.planner.search.explain import NO_NODES
from rackwise_scheduler.planner.search.power import POWER_LIMIT
from rackwise_scheduler.planner.sharing.shares import counted_milli
