"""The indexed planner, through random changes, against a scan that tries every set of devices on every node."""

import random
from dataclasses import replace
from itertools import permutations

import pytest

from rackwise.facts.selector import EVERYTHING, parse_selector
from rackwise_scheduler.planner.index import node_states
from rackwise_scheduler.planner.model.decision import Plan
from rackwise_scheduler.planner.model.demand import DeviceDemand, Fence, JobDemand, ShardDemand
from rackwise_scheduler.planner.model.facts import Pass
from rackwise_scheduler.planner.model.mig_geometry import MigWant
from rackwise_scheduler.planner.model.pools import Packing, PoolFacts, Pools
from rackwise_scheduler.planner.power.draw import PowerRates
from rackwise_scheduler.planner.power.ledger import Limit
from rackwise_scheduler.planner.search import ranking, rankings
from tests.scheduler.planner.builders import card, decide, node, planner_of, want, without_rankings
from tests.scheduler.planner.mig_cards import own_geometry

KINDS = [("T4", 16_000, 70), ("A100", 40_000, 400), ("H100", 80_000, 700)]
RACKS = ["r1", "r2", "r3"]


def random_node(rng, name):
    cards = [
        card(
            f"{name}-{index}",
            *rng.choice(KINDS),
            unhealthy="is hot" * (rng.random() < 0.1),
            retired=rng.random() < 0.05,
        )
        for index in rng.sample(range(4), rng.randint(0, 4))
    ]
    made = node(
        name, 0, cards=cards, cpu_milli=8000, labels={"rack": rng.choice(RACKS)}, idle_watts=rng.choice([0, 100])
    )
    return replace(made, silent=rng.random() < 0.1)


def random_demand(rng):
    def request(name):
        share = rng.choice([{}, {}, {"compute_milli": 400}, {"memory_mib": 12_000}])
        models, least = rng.choice([(), (), ("T4",), ("A100", "H100")]), rng.choice([0, 0, 20_000])
        return DeviceDemand(name, rng.randint(1, 2), models, least, **share)

    requests = tuple(map(request, rng.choice(["", "a", "a", "a", "ab"])))
    selector = parse_selector("", rng.choice(["", "", "rack=r1", "rack!=r1"]))
    return ShardDemand(requests, rng.choice([1, 1, 3000]), 0, selector)


class Scan:
    def __init__(self):
        self.nodes, self.limits, self.offline, self.placements = {}, {}, set(), []

    def shares(self, uuid):
        return [share for placement in self.placements for share in placement.devices if share.uuid == uuid]

    def card_watts(self, device):
        shares = self.shares(device.uuid)
        return max(device.power_limit_watts, *(share.power_watts for share in shares)) if shares else 0

    def serves(self, device, request):
        shares = self.shares(device.uuid)
        if (
            device.unhealthy
            or device.retired
            or device.uuid in self.offline
            or device.memory_mib < request.min_memory_mib
        ):
            return False
        if request.models and device.model not in request.models:
            return False
        if not request.shared:
            return not shares
        memory_mib = request.memory_mib or device.memory_mib * request.compute_milli // 1000
        compute_milli = request.compute_milli or request.memory_mib * 1000 // device.memory_mib
        return (
            all(share.shared for share in shares)
            and sum(share.memory_mib for share in shares) + memory_mib <= device.memory_mib
            and sum(share.compute_milli for share in shares) + compute_milli <= 1000
        )

    def allows(self, host, demand, devices):
        wanted = [request for request in demand.requests for _ in range(request.count)]
        rack = [each for each in self.nodes.values() if each.labels == host.labels]
        used = sum(each.idle_watts + sum(map(self.card_watts, each.devices)) for each in rack)
        added = sum(device.power_limit_watts for device in devices if not self.shares(device.uuid))
        cpu_milli = sum(each.cpu_milli for each in self.placements if each.node == host.name)
        return (
            not host.silent
            and len({request.shared for request in wanted}) < 2
            and demand.selector.matches(host.labels)
            and cpu_milli + demand.cpu_milli <= host.cpu_milli
            and all(self.serves(device, request) for device, request in zip(devices, wanted, strict=True))
            and used + added <= self.limits.get(host.labels["rack"], 10**9)
        )

    def fits(self, demand):
        count = sum(request.count for request in demand.requests)
        return any(
            self.allows(host, demand, devices)
            for host in self.nodes.values()
            for devices in permutations(host.devices, count)
        )


def gist(decision):
    """A grant may give any node as an example, but a refusal gives the closest."""
    counts = [(rejection.cause.reason, rejection.nodes) for rejection in decision.rejections]
    return counts, decision.placements if isinstance(decision, Plan) else [each.example for each in decision.rejections]


@pytest.mark.parametrize("seed", range(8))
def test_the_planner_places_exactly_what_a_plain_scan_finds_room_for(seed):
    rng, planner, scan = random.Random(seed), planner_of(), Scan()
    fleet, outcomes = planner.fleet, set()
    shapes = [random_demand(rng) for _ in range(12)]
    packing = {6: Packing.BEST_FIT, 7: Packing.SPREAD}.get(seed, Packing.FRAGMENTATION_AWARE)
    planner.update.set_pools(Pools((PoolFacts("default", packing=packing),)))
    learned = False
    for step in range(400):
        action = 0 if step < 8 else rng.random()
        if action < 0.1:
            name = f"n{rng.randrange(8)}"
            scan.nodes[name] = random_node(rng, name)
            planner.update.set_node(scan.nodes[name])
        elif action < 0.15:
            rack = rng.choice(RACKS)
            scan.limits[rack] = rng.randrange(3000)
            planner.update.set_limit(f"rack:{rack}", Limit(scan.limits[rack]))
        elif action < 0.2:
            uuid = f"n{rng.randrange(8)}-{rng.randrange(4)}"
            scan.offline ^= {uuid}
            planner.update.set_device_offline(uuid, "" if uuid in scan.offline else None)
        elif action < 0.45 and scan.placements:
            planner.update.unbook(scan.placements.pop(rng.randrange(len(scan.placements))))
            planner.update.note_departure("")
        else:
            demand = rng.choice(shapes)
            planner.update.note_demand(JobDemand(demand))
            learned |= fleet.value_tables("") is not None
            decision, afresh = (
                decide(planner, JobDemand(demand)),
                decide(without_rankings(planner), JobDemand(demand), examples=2),
            )
            # What is kept up from one decision to the next is what a fresh pass over the fleet finds.
            assert gist(decision) == gist(afresh)
            outcomes.add(type(decision))
            assert isinstance(decision, Plan) == scan.fits(demand)
            if isinstance(decision, Plan):
                (placement,) = decision.placements
                assert scan.allows(
                    scan.nodes[placement.node], demand, [fleet.device(each.uuid) for each in placement.devices]
                )
                scan.placements.append(placement)
                planner.update.book(placement)
            else:
                assert sum(rejection.nodes for rejection in decision.rejections) == len(scan.nodes)
    assert len(outcomes) == 2
    assert learned == (packing is Packing.FRAGMENTATION_AWARE)


def test_judging_one_node_for_all_in_its_state_decides_as_judging_each_does(monkeypatch):
    monkeypatch.setattr(node_states, "_SPARE_CODES", -280)  # So that unused codes are dropped on the way.
    rng = random.Random(1)
    builds = [(gpus, cores, *kind) for gpus, cores in ((1, 4000), (2, 8000)) for kind in KINDS]
    nodes = []
    for index in range(100):
        gpus, cpu_milli, model, memory_mib, watts = rng.choice(builds)
        of_cards = {"model": model, "memory_mib": memory_mib, "power_limit_watts": watts}
        nodes.append(node(f"n{index}", gpus, cpu_milli=cpu_milli, labels={"rack": rng.choice(RACKS)}, **of_cards))
    planner, held, outcomes = planner_of(*nodes), [], set()
    fleet, any_rack = planner.fleet, parse_selector("", "rack")
    planner.update.set_limit("rack:r1", Limit(9000))
    shapes = [replace(random_demand(rng), selector=EVERYTHING) for _ in range(8)]
    for _ in range(150):
        if held and rng.random() < 0.5:
            planner.update.unbook(held.pop(rng.randrange(len(held))))
        shape = rng.choice(shapes)
        for _ in range(rng.choice([1, 3])):
            planner.update.note_demand(JobDemand(shape))
            decision = decide(planner, JobDemand(shape))
            # A selector, though every node matches it, makes the planner judge each.
            assert gist(decision) == gist(
                decide(without_rankings(planner), JobDemand(replace(shape, selector=any_rack)))
            )
            outcomes.add(type(decision))
            if isinstance(decision, Plan):
                held.append(decision.placements[0])
                planner.update.book(held[-1])
    assert len(outcomes) == 2
    assert fleet.states.generation


@pytest.mark.parametrize("seed", range(4))
def test_a_shape_that_starts_from_a_looser_one_is_decided_as_if_it_were_ranked_afresh(monkeypatch, seed):
    rng, held, outcomes = random.Random(seed), [], set()
    planner = planner_of(
        *(random_node(rng, f"n{index}") for index in range(80)), rates=PowerRates(core_milliwatts=9000)
    )
    planner.update.set_limit("rack:r1", Limit(12_000))
    monkeypatch.setattr(rankings, "LEAST_NODES_TO_ROUND", 0)
    monkeypatch.setattr(ranking, "_MOST_LEFT_STALE", 10)
    shapes, uuids = [random_demand(rng) for _ in range(6)], sorted(planner.fleet.slot_of)
    fences = [(), (), *((Fence(frozenset(rng.sample(uuids, 60)), "is reserved"),) for _ in range(2))]
    for _ in range(200):
        if held and rng.random() < 0.4:
            planner.update.unbook(held.pop(rng.randrange(len(held))))
        shape = replace(rng.choice(shapes), cpu_milli=rng.choice([1000, 2500, rng.randrange(5000)]))
        job = JobDemand(shape, rng.choice([1, 1, 1, 3]), spread_group=rng.choice(["", "", "g"]))
        job = job.with_each_request(fences=rng.choice(fences))
        planner.update.note_demand(job)
        monkeypatch.setattr(rankings, "LEAST_NODES_TO_LOOSEN", 1000)
        afresh = decide(without_rankings(planner), job)
        monkeypatch.setattr(rankings, "LEAST_NODES_TO_LOOSEN", 0)
        decision = decide(planner, job)
        assert gist(decision) == gist(afresh)
        outcomes.add(type(decision))
        for placement in decision.placements if isinstance(decision, Plan) else ():
            held.append(replace(placement, spread_group=job.spread_group))
            planner.update.book(held[-1])
    assert len(outcomes) == 2
    assert planner._search.rankings._loose


CARD = {"model": "H100", "mig_geometry": own_geometry()}
DIFFERENCES = {
    "pool": lambda planner, name: planner.update.set_pools(Pools((PoolFacts("other", nodes=frozenset({name})),))),
    "verdict": lambda planner, name: planner.update.set_pass(f"{name}-0", None),
    "offline node": lambda planner, name: planner.update.set_node_offline(name, ""),
    "offline card": lambda planner, name: planner.update.set_device_offline(f"{name}-0", ""),
    "hold": lambda planner, name: planner.update.set_hold(f"rack:{name}", ""),
    "budget": lambda planner, name: planner.update.set_limit(f"rack:{name}", Limit(1)),
    "fixed layout": lambda planner, name: planner.update.set_fixed_profile(f"{name}-0", "1g.10gb"),
    "model": lambda planner, name: planner.update.set_node(node(name, 1, **CARD | {"model": "A100"})),
    "memory": lambda planner, name: planner.update.set_node(node(name, 1, memory_mib=40_000, **CARD)),
    "cpu": lambda planner, name: planner.update.set_node(node(name, 1, cpu_milli=1, **CARD)),
    "foreign process": lambda planner, name: planner.update.set_node(node(name, 1, foreign_processes=1, **CARD)),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
@pytest.mark.parametrize("sharing", [{}, {"compute_milli": 500}, {"mig": MigWant("3g.40gb")}])
def test_a_node_that_differs_from_its_twins_in_one_fact_is_judged_by_itself(difference, sharing):
    names = [f"n{index:02}" for index in range(70)]
    planner = planner_of(*(node(name, 1, labels={"rack": name}, **CARD) for name in names))
    for name in names:
        planner.update.set_pass(f"{name}-0", Pass(1))
    terms = {"models": ("H100",), "min_memory_mib": 60_000, "least_tier": 1, "pool": "default"}
    job = JobDemand(want(cpu_milli=1000, shard={"pool": "default"}, **terms, **sharing))
    assert decide(planner, job).placements[0].node == "n00"
    DIFFERENCES[difference](planner, "n00")
    for each in (planner, without_rankings(planner)):  # From what it remembers, and in one pass over the states.
        assert decide(each, job).placements[0].node == "n01"
