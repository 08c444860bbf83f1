"""A random fleet and the things that happen to it, told to the real scheduler and to the oracle alike."""

import random

from rackwise import job
from rackwise.v1 import power_pb2 as pb
from rackwise.v1.scheduler_pb2 import ListAllocationsRequest
from tests.checker.location import domains_of
from tests.scheduler.power_properties.oracle import Oracle
from tests.scheduler.rig import node

_CARD_WATTS = (700, 700, 401, 250, None)


class World:
    def __init__(self, rig, seed):
        self.rig, self.chance, self.oracle, self.allocations = rig, random.Random(seed), Oracle(), []
        self._jobs = 0
        for index in range(self.chance.randint(3, 6)):
            self._report(self._random_node(f"n{index}"))
        for domain in self.oracle.domains():
            if self.chance.random() < 0.6:
                self._set_budget(domain)

    @property
    def now_ns(self):
        return self.rig.clock.now_ns()

    async def look(self):
        """Brings the oracle's bookings up to date, since a lost feed ends jobs unasked."""
        self.allocations = list((await self.rig.call(ListAllocationsRequest())).allocations)
        self.oracle = self.oracle.with_allocations(self.allocations)

    def random_job(self):
        chance, self._jobs = self.chance, self._jobs + 1
        nodes, gpus = chance.choice([1, 1, 1, 2, 3]), chance.choice([1, 1, 2, 3])
        shape = chance.choice(
            [
                {"gpus": gpus},
                {"gpus": min(gpus, 2), "compute_milli": chance.choice([250, 500])},
                {"gpus": gpus, "power_watts": nodes * gpus * chance.randint(50, 800)},
                {"gpus": 0, "cpu_milli": 1, "power_watts": nodes * chance.randint(0, 300)},
                {"gpus": gpus, "min_gpu_watts": chance.randint(80, 300)},
                {"gpus": gpus, "min_gpu_watts": chance.randint(80, 300)},
            ]
        )
        keep_within = chance.choice(["", "", "", "rack", "pdu", "fabric"])
        group = chance.choice(["", "web"])
        return job(f"j{self._jobs}", nodes=nodes, keep_within=keep_within, spread_group=group, grace=5, **shape)

    async def change_something(self):
        chance = self.chance
        if self.allocations and chance.random() < 0.35:
            await self.rig.release(chance.choice(self.allocations))
            return
        changes = (self._read, self._pass_time, self._mark_feed, self._rebudget, self._hold, self._alter_node)
        chance.choices(changes, weights=(8, 4, 2, 2, 1, 2))[0]()
        self.rig.scheduler.controllers.tick()
        await self.rig.journal.settled()

    def _random_labels(self):
        chance = self.chance
        labels = {
            "site": "fra",
            "room": chance.choice("aab"),
            "rack": chance.choice(["r1", "r2"]),
            "pdu": ",".join(chance.sample(["p1", "p2", "p3", "p4"], chance.randint(1, 3))),
            "fabric": chance.choice(["ib1", "ib2"]),
        }
        return {key: value for key, value in labels.items() if chance.random() < 0.93}

    def _random_node(self, name):
        chance = self.chance
        host = node(name, chance.randint(2, 4), labels=self._random_labels(), idle_watts=chance.choice([0, 101, 350]))
        is_mixed, cappable, watts = chance.random() < 0.4, chance.random() < 0.7, chance.choice(_CARD_WATTS)
        for card in host.devices:
            card.grantable_memory_mib = card.memory_mib
            card.ClearField("power_limit_watts")
            if watts := chance.choice(_CARD_WATTS) if is_mixed else watts:
                card.power_limit_watts, card.min_power_limit_watts, card.power_cappable = watts, watts // 4, cappable
        return host

    def _report(self, host):
        self.oracle.nodes[host.name] = host
        self.rig.publish(host)

    def _alter_node(self):
        old = self.chance.choice(list(self.oracle.nodes.values()))
        host = type(old).FromString(old.SerializeToString())
        card, roll = self.chance.choice(host.devices), self.chance.random()
        if roll < 0.4:
            host.labels.clear()
            host.labels.update(self._random_labels())
        elif roll < 0.7 and card.power_limit_watts:
            card.power_limit_watts = self.chance.randint(200, 800)
        elif card.HasField("foreign_use"):
            card.ClearField("foreign_use")
        else:
            card.foreign_use.processes = 1
        self._report(host)

    def _set_budget(self, domain):
        members = [host for host in self.oracle.nodes.values() if domain in domains_of(host.labels)]
        full = sum(host.idle_watts + sum(card.power_limit_watts for card in host.devices) for host in members)
        watts = self.oracle.limits[domain] = 200 + full * self.chance.randint(35, 100) // 100
        self.rig.publish(pb.Budget(domain=domain, cap_watts=watts, limit_watts=watts))

    def _rebudget(self):
        domain = self.chance.choice(self.oracle.domains())
        if self.chance.random() < 0.8:
            self._set_budget(domain)
        elif self.oracle.limits.pop(domain, None):
            self.rig.publish(pb.Budget(domain=domain), removed=True)

    def _pass_time(self):
        self.rig.clock.advance(self.chance.choice([1, 30, 59, 60, 200]))
        self.rig.hear_from_peers()

    def _random_pdu(self):
        return self.chance.choice([domain for domain in self.oracle.domains() if domain.startswith("pdu:")])

    def _mark_feed(self):
        down = self.oracle.down
        pdu = self.chance.choice(sorted(down)) if down and self.chance.random() < 0.6 else self._random_pdu()
        self.rig.publish(pb.FeedOutage(domain=pdu), removed=pdu in down)
        down ^= {pdu}

    def _hold(self):
        hold = pb.Hold(domain=self.chance.choice(self.oracle.domains()))
        hold.start_time.FromNanoseconds(self.now_ns + self.chance.choice([0, 30]) * 10**9)
        hold.end_time.FromNanoseconds(self.now_ns + self.chance.choice([31, 60]) * 10**9)
        self.oracle.holds[hold.domain, hold.start_time.seconds] = hold
        self.rig.publish(hold)

    def _read(self):
        chance, host = self.chance, self.chance.choice(list(self.oracle.nodes.values()))
        if chance.random() < 0.08:
            self.oracle.meters.clear()
            self.rig.publish(pb.Meter(), removed=True)
            return
        kind, subject, most_watts = chance.choice(
            [
                (pb.METER_KIND_GPU, chance.choice(host.devices).uuid, 750),
                (pb.METER_KIND_HOST, host.name, 1200),
                (pb.METER_KIND_PDU, self._random_pdu(), 1500),
            ]
        )
        meter = pb.Meter(kind=kind, subject=subject, watts=chance.randint(0, most_watts), silent=chance.random() < 0.2)
        meter.read_time.FromNanoseconds(self.now_ns)
        self.oracle.meters[kind, subject] = meter
        self.rig.publish(meter)
