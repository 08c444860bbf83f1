"""Short ways to write fleets and demands."""

from rackwise_scheduler.planner.decision import Placement
from rackwise_scheduler.planner.demand import DeviceDemand, ShardDemand
from rackwise_scheduler.planner.facts import DeviceFacts, NodeFacts
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.planner import Planner


def card(uuid, model="H100", memory_mib=80_000, power_limit_watts=700, **more):
    return DeviceFacts(uuid, model, memory_mib, power_limit_watts, **more)


def node(name, gpus=8, *, cards=None, cpu_milli=64_000, host_memory_mib=500_000, labels=None, idle_watts=0, **of_card):
    cards = cards or [card(f"{name}-{index}", **of_card) for index in range(gpus)]
    return NodeFacts(name, cpu_milli, host_memory_mib, tuple(cards), labels or {}, idle_watts)


def want(count=1, *, cpu_milli=0, host_memory_mib=0, shard=None, **of_request):
    requests = (DeviceDemand("gpu", count, **of_request),) if count else ()
    return ShardDemand(requests, cpu_milli, host_memory_mib, **(shard or {}))


def planner_of(*nodes):
    fleet = Fleet()
    for each in nodes:
        fleet.set_node(each)
    return Planner(fleet)


def grant(planner, demand):
    placement = planner.plan(demand)
    assert isinstance(placement, Placement), placement
    planner.fleet.book(placement)
    return placement


def uuids(placement):
    return [share.uuid for share in placement.devices]


def refusal(planner, demand, allowed_nodes=()):
    """The rejection that the refusal blames."""
    return planner.plan(demand, allowed_nodes).rejections[0]
