"""Operators: they change the scheduler's setup and facility's facts, and end other people's jobs."""

from itertools import count

from rackwise.runtime.watch.facility_facts import fact_key
from rackwise.v1 import (
    capacity_pb2,
    maintenance_pb2,
    mig_pb2,
    pool_pb2,
    power_pb2,
    reservation_pb2,
    scheduler_pb2,
    tenant_pb2,
)
from rackwise.v1.facility_pb2 import FacilityFact
from tests.simulation.hardware import PDUS, RACKS

TENANTS = ("acme", "beta", "gamma")
SHARED_POOL = "shared"
_DOMAINS = [*(f"rack:{each}" for each in RACKS), *(f"pdu:{each}" for each in PDUS)]


def plain_pools():
    default = pool_pb2.Pool(name="default", evict_on_failed_verdict=True)
    return [default, pool_pb2.Pool(name=SHARED_POOL, nodes=["n7", "n8"], sharing_ratio=2)]


class Operators:
    def __init__(self, world):
        self._world, self._chance, self._numbers = world, world.chance("operators"), count(1)
        self._of_guarantees = world.chance("guarantees")
        self._facility, self._call = world.publishers["facility"], world.network.call

    async def end_a_job(self):
        if known := self._world.tenants.known[-25:]:
            key, grace = self._chance.choice(known), {"seconds": self._chance.choice([0, 4])}
            evict = scheduler_pb2.EvictRequest(allocation_id=key, grace=grace)
            await self._call(self._chance.choice([evict, evict, scheduler_pb2.ForceReleaseRequest(allocation_id=key)]))

    async def mark(self):
        chance, hardware = self._chance, self._world.hardware
        target = chance.choice(
            [{"node": chance.choice(list(hardware.sound))}, {"device_uuid": chance.choice(hardware.uuids)}]
        )
        how = chance.choice([{}, {"drain": True}, {"keep_jobs": True}])
        await self._call(maintenance_pb2.TakeOfflineRequest(**target, **how))
        await self._world.wait(chance.uniform(0, 25))
        await self._call(maintenance_pb2.BringOnlineRequest(**target))

    async def partition(self):
        uuid, profile = self._chance.choice(self._world.hardware.uuids), self._chance.choice(["small", "large"])
        request_id = f"layout-{next(self._numbers)}"
        await self._call(mig_pb2.PartitionDeviceRequest(device_uuid=uuid, profile=profile, request_id=request_id))
        await self._world.wait(self._chance.uniform(0, 40))
        await self._call(mig_pb2.ResetPartitionRequest(device_uuid=uuid))

    async def set_quota(self):
        chance = self._chance
        quotas = [
            {},
            {"gpu_milli": chance.choice([2500, 6000, 12_000])},
            {"gpu_milli_by_model": {"H100": chance.choice([2000, 8000])}},
            {"memory_mib": 300_000},
            {"watts": 3000},
        ]
        tenant = tenant_pb2.Tenant(
            name=chance.choice(TENANTS),
            weight=chance.randint(1, 3),
            quota=chance.choice(quotas),
            user_quota=chance.choice([{}, chance.choice(quotas)]),
        )
        if self._of_guarantees.random() < 0.4:
            tenant.guarantees.add(name="default", gpu_milli=1000 * self._of_guarantees.randint(0, 8))
        await self._call(tenant_pb2.ApplyTenantsRequest(tenants=[tenant], resets=[{"name": tenant.name}]))

    async def set_pools(self):
        chance, (default, shared) = self._chance, plain_pools()
        if chance.random() < 0.4:
            default.interactive_ratio = 0.25
        default.internal_reserve = chance.choice([0, 0.5])
        default.evict_on_failed_verdict, default.tenants_share_mps = chance.random() < 0.5, chance.random() < 0.5
        shared.sharing_ratio, shared.optimization = chance.choice([2, 4]), chance.randint(1, 3)
        await self._call(pool_pb2.ApplyPoolsRequest(pools=[default, shared], prune=True))

    async def report_load(self):
        await self._call(capacity_pb2.ReportOwnerLoadRequest(pool="default", load=self._chance.choice([0, 0.3, 0.9])))

    async def reserve(self):
        chance, after = self._chance, self._world.clock.after
        start_seconds = chance.uniform(0, 40)
        reservation = reservation_pb2.Reservation(
            id=f"window-{next(self._numbers)}",
            tenant=chance.choice(TENANTS),
            model=chance.choice(["H100", "A100"]),
            gpus=chance.randint(1, 4),
            start_time=after(start_seconds),
            end_time=after(start_seconds + chance.uniform(5, 40)),
        )
        await self._call(reservation_pb2.CreateReservationRequest(reservation=reservation))
        if chance.random() < 0.3:
            await self._world.wait(chance.uniform(0, 40))
            await self._call(reservation_pb2.CancelReservationRequest(tenant=reservation.tenant, id=reservation.id))

    async def set_budget(self):
        chance = self._chance
        cap_watts, margin_percent = chance.randrange(800, chance.choice([2000, 8000])), chance.choice([0, 10])
        budget = power_pb2.Budget(
            domain=chance.choice(_DOMAINS),
            cap_watts=cap_watts,
            margin_percent=margin_percent,
            limit_watts=cap_watts * (100 - margin_percent) // 100,
            when_over=f"OVER_BUDGET_ACTION_{chance.choice(['STOP', 'CAP', 'EVICT', 'EVICT'])}",
        )
        await self._for_a_while(FacilityFact(budget=budget), 120)

    async def hold(self):
        chance, after = self._chance, self._world.clock.after
        hold = power_pb2.Hold(domain=chance.choice(_DOMAINS), reason="work", drain=chance.random() < 0.4)
        if chance.random() < 0.5:
            hold.start_time.CopyFrom(after(start_seconds := chance.uniform(0, 10)))
            hold.end_time.CopyFrom(after(start_seconds + chance.uniform(1, 30)))
        await self._for_a_while(FacilityFact(hold=hold), 40)

    async def cut_a_feed(self):
        outage = power_pb2.FeedOutage(domain=f"pdu:{self._chance.choice(PDUS)}", reason="tripped")
        await self._for_a_while(FacilityFact(outage=outage), 15)

    async def _for_a_while(self, fact, most_seconds):
        self._facility.publish(key := fact_key(fact), fact)
        await self._world.wait(self._chance.uniform(0, most_seconds))
        if key in self._facility.now:
            self._facility.publish(key, self._facility.now[key], removed=True)
