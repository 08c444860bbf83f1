"""Short ways to write fleets and demands."""

from copy import copy
from dataclasses import replace

from rackwise_scheduler.planner.model.decision import Plan, Refusal
from rackwise_scheduler.planner.model.demand import DeviceDemand, JobDemand, ShardDemand
from rackwise_scheduler.planner.model.facts import DeviceFacts, NodeFacts
from rackwise_scheduler.planner.planner import Planner
from rackwise_scheduler.planner.search.job_search import JobSearch


def card(uuid, model="H100", memory_mib=80_000, power_limit_watts=700, **more):
    return DeviceFacts(uuid, model, memory_mib, power_limit_watts, **more)


def node(name, gpus=8, *, cards=None, cpu_milli=64_000, host_memory_mib=500_000, labels=None, idle_watts=0, **of_card):
    cards = cards or [card(f"{name}-{index}", **of_card) for index in range(gpus)]
    return NodeFacts(name, cpu_milli, host_memory_mib, tuple(cards), labels or {}, idle_watts)


def want(count=1, *, cpu_milli=0, host_memory_mib=0, shard=None, **of_request):
    requests = (DeviceDemand("gpu", count, **of_request),) if count else ()
    return ShardDemand(requests, cpu_milli, host_memory_mib, **(shard or {}))


def planner_of(*nodes, rates=None):
    planner = Planner(rates)
    for each in nodes:
        planner.update.set_node(each)
    return planner


def without_rankings(planner):
    """A planner of the same fleet that remembers nothing of earlier jobs."""
    fresh = copy(planner)
    fresh._search = JobSearch(planner.fleet)
    return fresh


def decide(planner, job, allowed_nodes=(), examples=1):
    proposal = planner.place(job, planner.mask_of(allowed_nodes))
    return proposal.plan(examples) if proposal.placements else proposal.refusal(examples)


def plan(planner, demand, allowed_nodes=(), **of_job):
    return decide(planner, JobDemand(demand, **of_job), allowed_nodes)


def fits(planner, demand, **of_job):
    return isinstance(plan(planner, demand, **of_job), Plan)


def grant_all(planner, demand, *, at_ns=0, **of_job):
    decision = plan(planner, demand, **of_job)
    assert isinstance(decision, Plan), decision
    placements = [
        replace(
            placement,
            devices=tuple(replace(share, granted_at_ns=at_ns) for share in placement.devices),
            spread_group=of_job.get("spread_group", ""),
            granted_at_ns=at_ns,
        )
        for placement in decision.placements
    ]
    for placement in placements:
        planner.update.book(placement)
    return placements


def grant(planner, demand, **options):
    (placement,) = grant_all(planner, demand, **options)
    return placement


def uuids(placement):
    return [share.uuid for share in placement.devices]


def refusal(planner, demand, allowed_nodes=(), **of_job):
    """The rejection that the refusal blames."""
    decision = plan(planner, demand, allowed_nodes, **of_job)
    assert isinstance(decision, Refusal), decision
    return decision.rejections[0]
