"""Rule 16, in runs where budgets share power: the cards' limits, as they really are, never pass a budget.

The nodes keep their orders as real ones do. Drivers refuse limits, hosts reboot, and reports get lost.
The budgets stay as they are, and no node moves, so the rule must hold at every change of a limit.
"""

import asyncio
from fractions import Fraction

from rackwise.runtime.watch.facility_facts import fact_key
from rackwise.v1 import power_pb2
from rackwise.v1 import power_sharing_pb2 as pb
from rackwise.v1.facility_pb2 import FacilityFact
from rackwise_node.hardware.shared_limits import SharedLimits
from tests.checker.location import domains_of, feeds_of


class Building:
    """The budgets, and every card's real limit."""

    def __init__(self, world):
        self._world, self._chance, hosts = world, world.chance("building"), world.hardware.sound.values()
        self._facility, self.raises = world.publishers["facility"], 0
        self.own_watts = {device.uuid: device.power_limit_watts for host in hosts for device in host.devices}
        least_watts = {device.uuid: device.min_power_limit_watts for host in hosts for device in host.devices}
        self.limits = {}
        """Of the cards that Rackwise has limited. One that has rebooted runs no work until it has that limit again."""
        self.budgets, self._is_judged = {}, True
        for domain in sorted({domain for host in hosts for domain in domains_of(host.labels)}):
            if domain.startswith("rack:") or self._chance.random() < 0.5:
                least, most = (self._load(domain, each) for each in (least_watts, self.own_watts))
                self.budgets[domain] = watts = int(least + (most - least) * self._chance.uniform(0.25, 0.6))
                budget = power_pb2.Budget(domain=domain, cap_watts=watts, limit_watts=watts)
                budget.share_power = domain.startswith("rack:")
                self._facility.publish(fact_key(fact := FacilityFact(budget=budget)), fact)

    def set_limit(self, uuid, watts):
        self.raises += (is_raise := watts > self.limits.get(uuid, watts))
        self.limits[uuid] = watts
        for domain, most in self.budgets.items() if is_raise and self._is_judged else ():
            if (load := self._load(domain, self.limits)) > most:
                problem = f"at {self._world.loop.now:.1f} s the limits in {domain} add up to {load} W, of {most} W"
                self._world.record.problems.append(problem)

    def read_meters(self):
        now, chance = self._world.clock.after(0), self._chance
        is_busy = {name: chance.random() < 0.6 for name in self._world.hardware.sound}
        self._facility.meters = [
            power_pb2.Meter(
                kind="METER_KIND_GPU", subject=uuid, watts=watts if is_busy[uuid[:2]] else 10, read_time=now
            )
            for uuid, watts in self.limits.items()
        ]

    async def curtail(self):
        domain, after = self._chance.choice(list(self.budgets)), self._world.clock.after
        watts, start_seconds = self.budgets[domain] * 3 // 4, self._chance.choice([0, 30])
        curtailment = power_pb2.Curtailment(domain=domain, cap_watts=watts, limit_watts=watts)
        curtailment.id = f"c{len(self._facility.changes)}"
        curtailment.start_time.CopyFrom(after(start_seconds))
        curtailment.end_time.CopyFrom(after(start_seconds + 20))
        self._facility.publish(key := fact_key(fact := FacilityFact(curtailment=curtailment)), fact)
        await self._world.wait(60)
        self._facility.publish(key, fact, removed=True)

    async def stop_sharing(self):
        """Gives the cards that do not then get their own limits back."""
        self._is_judged = False
        for key, fact in list(self._facility.now.items()):
            self._facility.publish(key, fact, removed=True)
        await asyncio.sleep(60)
        return sorted(uuid for uuid, watts in self.limits.items() if watts != self.own_watts[uuid])

    def _load(self, domain, limits):
        hosts = [host for host in self._world.hardware.sound.values() if domain in domains_of(host.labels)]
        draws = [(host.idle_watts + sum(limits.get(each.uuid, 0) for each in host.devices), host) for host in hosts]
        if not domain.startswith("pdu:"):
            return sum(watts for watts, _ in draws)
        others = {feed for host in hosts for feed in feeds_of(host.labels)} - {domain}
        return max(
            sum(Fraction(watts, len(feeds_of(host.labels) - {lost})) for watts, host in draws)
            for lost in (None, *others)
        )


class Cards:
    """One node's side of the orders."""

    def __init__(self, world, node):
        self._world, self._node, self._chance = world, node, world.chance(f"cards {node}")
        self._uuids = [device.uuid for device in world.hardware.sound[node].devices]
        self._shared, self._owes_report, self._failed, self._refuses_until = SharedLimits(None), False, set(), 0

    async def receive(self, order):
        """A deposed leader's can come after its successor's."""
        await asyncio.sleep(self._chance.uniform(0, 6) if self._meets("late order", 0.05) else 0)
        self._owes_report |= not self._shared.take(order) or order.awaits_report

    def note_break(self):
        self._owes_report = True

    async def run(self):
        world, building = self._world, self._world.building
        while True:
            await asyncio.sleep(self._chance.uniform(0, 1))
            if self._meets("reboot with limits", 0.005):
                await world.wait(self._chance.uniform(1, 20))
                self._owes_report = True
            if self._meets("refused limit", 0.03):
                self._refuses_until = world.loop.now + self._chance.choice([1, 4, 15])
            if not world.hardware.is_up(self._node):
                continue
            ordered, failed = self._shared.ordered, set()
            for uuid in self._chance.sample(self._uuids, len(self._uuids)):
                wanted = ordered.watts.get(uuid, building.limits.get(uuid) and building.own_watts[uuid])
                if wanted != building.limits.get(uuid) and world.loop.now < self._refuses_until:
                    failed.add(uuid)
                elif wanted:
                    building.set_limit(uuid, wanted)
            if ordered.watts and (self._owes_report or failed != self._failed):
                self._owes_report, self._failed = False, failed
                self._owes_report |= not await self._report(ordered, failed)

    async def _report(self, ordered, failed):
        report = pb.PowerReport(node=self._node, term=ordered.term, sequence=ordered.sequence)
        for uuid, watts in ordered.watts.items():
            found = self._world.building.limits.get(uuid, self._world.building.own_watts[uuid])
            pressing = uuid in self._shared.lent and self._chance.random() < 0.2
            report.limits.add(device_uuid=uuid, watts=max(watts, found), failed=uuid in failed, pressing=pressing)
        if self._meets("lost confirmation", 0.1):
            await self._world.wait(self._chance.choice([1, 12]))
            return False
        return await self._world.network.call(pb.ReportPowerLimitsRequest(reports=[report])) is not None

    def _meets(self, fault, chance):
        if met := not self._world.is_calm and self._chance.random() < chance:
            self._world.fault(fault)
        return met
