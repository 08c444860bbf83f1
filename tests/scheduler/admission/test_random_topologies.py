"""Random queues, limits and preemption, with jobs that ask for closeness and segments."""

from dataclasses import replace

from rackwise.facts.annotations import NVLINK_DOMAIN
from tests.scheduler.admission.worlds import SECOND, World
from tests.scheduler.planner.builders import node


class WorldOfDomains(World):
    def __init__(self, seed):
        super().__init__(seed)
        self.segments = 0
        for index in range(8):
            labels = {NVLINK_DOMAIN: f"d{self.chance.randrange(3)}", "rack": f"r{index % 2}"}
            self.admission.planner.update.set_node(node(f"m{index}", 4, model="A", labels=labels))

    def random_job(self, name, **owner):
        job, chance = super().random_job(name, **owner), self.chance
        size, levels = chance.choice([0, 0, 2, 3]), chance.choice([(), (NVLINK_DOMAIN, "rack")])
        shard = replace(job.demand.shard, segment_within=NVLINK_DOMAIN if size else "")
        nodes = (size or 1) * chance.randint(1, 2)
        return replace(
            job, demand=replace(job.demand, shard=shard, nodes=nodes, segment_nodes=size, prefer_within=levels)
        )

    def start(self, job, placements, seconds=None):
        fleet, size = self.admission.fleet, job.demand.segment_nodes
        for first in range(0, len(placements), size) if size else ():
            nodes = [fleet.nodes[fleet.row_of[each.node]] for each in placements[first : first + size]]
            assert len({each.labels[NVLINK_DOMAIN] for each in nodes}) == 1
            self.segments += 1
        super().start(job, placements, seconds)


def test_every_job_starts_in_the_end_with_its_segments_whole():
    worlds = [WorldOfDomains(seed) for seed in range(4)]
    for world in worlds:
        world.offer_random_jobs(20, 3)
        while world.ends:
            world.now_ns = max(world.now_ns + SECOND, world.ends[0][0])
            world.settle()
        assert not world.admission.queue
    assert all(world.segments for world in worlds)
    assert any(world.evictions for world in worlds)
