"""The shards that are booked at one moment of the scheduler's history."""

from collections import defaultdict

from rackwise.v1.allocation_pb2 import SHARD_STATE_BOOKED, SHARD_STATE_CLAIMED


def booked_shards(allocation):
    return [shard for shard in allocation.shards if shard.state in (SHARD_STATE_BOOKED, SHARD_STATE_CLAIMED)]


class Holdings:
    def __init__(self):
        self.on_node = defaultdict(dict)
        """For each node, its shards by allocation id."""
        self.on_device = defaultdict(dict)
        """For each UUID, its device grants by allocation id."""
        self.jobs = {}
        """By allocation id."""

    def replace(self, before, after):
        self.jobs[after.id] = after.job
        for shard in booked_shards(before) if before else ():
            self.on_node[shard.node].pop(before.id, None)
            for grant in shard.devices:
                self.on_device[grant.uuid].pop(before.id, None)
        for shard in booked_shards(after):
            self.on_node[shard.node][after.id] = shard
            for grant in shard.devices:
                self.on_device[grant.uuid][after.id] = grant
