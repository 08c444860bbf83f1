"""The rig, with nodes that carry out its power orders and cards that draw what their jobs want."""

from rackwise import Budget, job
from rackwise.v1 import power_sharing_pb2 as pb
from rackwise.v1.assignment_pb2 import WatchAssignmentsRequest
from rackwise_node.hardware.shared_limits import SharedLimits
from tests.scheduler.building import RACK, racked, read, use_of
from tests.scheduler.rig import Rig

FULL, LEAST, IDLE = 700, 200, 100


def sharing(watts, domain=RACK, **fields):
    return Budget(domain=domain, cap_watts=watts, limit_watts=watts, **{"share_power": True} | fields)


class Site(Rig):
    def __init__(self, state):
        super().__init__(state)
        self.hosts, self.orders, self.limits, self.wants, self.history = {}, {}, {}, {}, []
        self.reading_delay_seconds, self._draws = 0, []
        self.deaf, self.refusing = set(), set()
        """Nodes that get no orders, and cards that take no limit."""

    def add(self, name, gpus=2, least_watts=LEAST, **fields):
        self.hosts[name], self.orders[name] = racked(name, gpus, least_watts=least_watts, **fields), SharedLimits(None)
        self.limits |= {device.uuid: FULL for device in self.hosts[name].devices}
        self.publish(self.hosts[name])

    async def start(self, name, node, gpus=2, wants=FULL, **needs):
        allocation = await self.allocate(job(name, gpus=gpus, **needs), allowed_nodes=node.split())
        self.want(allocation, wants)
        return allocation

    def want(self, allocation, watts):
        self.wants |= dict.fromkeys(_uuids(allocation), watts)

    def limit_of(self, allocation):
        """All its cards have the same."""
        [watts] = {self.limits[uuid] for uuid in _uuids(allocation)}
        return watts

    def total(self):
        return sum(self.limits.values())

    async def use(self, domain=RACK):
        return await use_of(self, domain)

    async def run(self, seconds):
        for _ in range(seconds):
            await self.pass_time(1)
            await self.scheduler.power.round()
            await self.scheduler.curtailments.sample()
            for name in self.hosts.keys() - self.deaf:
                await self._follow(name)
            self._draws.append({uuid: min(self.wants.get(uuid, IDLE), each) for uuid, each in self.limits.items()})
            for uuid, watts in self._draws[-1 - self.reading_delay_seconds :][0].items():
                read(self, "GPU", uuid, watts)

    async def restart(self, **how):
        self._published = [each for each in self._published if "Meter" not in type(each[0]).__name__]
        await super().restart(**how)

    async def report(self, name, **changes):
        ordered = self.orders[name].ordered
        report = pb.PowerReport(node=name, **{"term": ordered.term, "sequence": ordered.sequence} | changes)
        for uuid, watts in ordered.watts.items():
            pressing = uuid in self.orders[name].lent and self.wants.get(uuid, IDLE) >= watts
            found = self.limits[uuid]
            report.limits.add(device_uuid=uuid, watts=max(watts, found), failed=found != watts, pressing=pressing)
        await self.call(pb.ReportPowerLimitsRequest(reports=[report]))

    async def _follow(self, name):
        [response] = await self.server.read(WatchAssignmentsRequest(nodes=[name]), 1)
        for order in response.power_orders:
            self.orders[name].take(order)
        for uuid in (device.uuid for device in self.hosts[name].devices):
            watts = self.orders[name].ordered.watts.get(uuid, FULL)
            if uuid not in self.refusing and watts != self.limits[uuid]:
                is_raise, self.limits[uuid] = watts > self.limits[uuid], watts
                self.history.append((uuid, is_raise, self.total()))
        if self.orders[name].ordered.watts:
            await self.report(name)

    def most_after_a_raise(self):
        return max((total for _, is_raise, total in self.history if is_raise), default=0)


def _uuids(allocation):
    return [device.uuid for shard in allocation.shards for device in shard.devices]
