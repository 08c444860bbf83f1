"""The real scheduler on a real database, called through grpcio-testing. The test plays the other three services."""

import sqlite3

from sqlalchemy.exc import OperationalError

from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.snapshots import snapshot_of
from rackwise.v1 import attestation_pb2, device_pb2, event_pb2, facility_pb2, inventory_pb2, power_pb2
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_scheduler.service import Scheduler
from rackwise_scheduler.settings import SchedulerSettings
from tests.clock import ManualClock
from tests.engines import opener
from tests.servicer_double import ServicerDouble

_FACTS = {
    power_pb2.Budget: "budget",
    power_pb2.Hold: "hold",
    power_pb2.FeedOutage: "outage",
    power_pb2.Curtailment: "curtailment",
}


def node(name, gpus=2, **fields):
    devices = [
        device_pb2.Device(
            uuid=f"{name}-{index}",
            node=name,
            model="NVIDIA H100 80GB HBM3",
            memory_mib=80_000,
            power_limit_watts=700,
            supports_mps=True,
            supports_time_slicing=True,
            supports_swapping=True,
            supports_spill=True,
            health=device_pb2.HEALTH_HEALTHY,
            state=device_pb2.DEVICE_STATE_PRESENT,
        )
        for index in range(gpus)
    ]
    fields = {"cpu_milli": 64_000, "host_memory_mib": 500_000, "state": inventory_pb2.NODE_STATE_READY} | fields
    return inventory_pb2.Node(name=name, devices=devices, **fields)


class Rig:
    def __init__(self, state, database=None):
        self._open_elsewhere = opener(database)
        self.clock = ManualClock()
        self.unreachable = set()
        self._state = state
        self._peers = Peers(lambda _: f"unix:{state}/nobody")  # Never dialled, since no background task runs.
        self._published = []
        self._start()

    def publish(self, *facts, removed=False):
        for fact in facts:
            self._published.append((fact, removed))
            self._deliver(fact, removed)
        self.hear_from_peers()

    def attest(self, host, seconds=3600, verdict=attestation_pb2.VERDICT_PASSED, tier=1):
        for device in host.devices:
            given = attestation_pb2.DeviceVerdict(
                device_uuid=device.uuid, verdict=verdict, tier=tier, snapshot_digest=snapshot_of(host, device).digest()
            )
            given.judge_time.FromNanoseconds(self.clock.now_ns())
            given.expire_time.FromNanoseconds(self.clock.now_ns() + seconds * 10**9)
            self.publish(given)

    def hear_from_peers(self):
        for view in self.scheduler.state.views.all:
            mirror = view.mirror
            if mirror.service not in self.unreachable:
                view.note_latest(
                    event_pb2.WatchPosition(revision=mirror.revision, store_id=mirror.store_id), self.clock.monotonic()
                )

    async def pass_time(self, seconds):
        for _ in range(round(seconds * 2)):
            self.clock.advance(0.5)
            self.hear_from_peers()
            self.scheduler.controllers.tick()
            await self.journal.settled()

    async def call(self, request):
        return await self.server.call(request)

    async def allocate(self, job, **fields):
        return (await self.call(pb.AllocateRequest(job=job, **fields))).allocation

    async def release(self, allocation):
        return (await self.call(pb.ReleaseRequest(allocation_id=allocation.id))).allocation

    async def get(self, allocation):
        return (await self.call(pb.GetAllocationRequest(allocation_id=allocation.id))).allocation

    async def stats(self):
        return await self.call(pb.GetStatsRequest())

    def break_disk(self):
        async def fail(*_arguments):
            raise OperationalError("COMMIT", None, sqlite3.OperationalError("database or disk is full"))

        self.journal.database.write = fail

    def mend_disk(self):
        del self.journal.database.write

    async def restart(self, *, with_views=True):
        await self.journal.close()
        self._start()
        if with_views:
            for fact, removed in self._published:
                self._deliver(fact, removed)
            self.hear_from_peers()

    async def close(self):
        await self.journal.close()
        await self._peers.close()

    def _start(self):
        surroundings = Surroundings(self._state, self.clock, self._peers, open_elsewhere=self._open_elsewhere)
        self.scheduler = Scheduler(SchedulerSettings(), surroundings)
        self.journal = self.scheduler.store.journal
        self.server = ServicerDouble(self.scheduler.servicers)

    def _deliver(self, fact, removed):
        views = self.scheduler.state.views
        if isinstance(fact, power_pb2.Meter):
            position = event_pb2.WatchPosition(phase=event_pb2.WATCH_PHASE_HEARTBEAT, revision=views.building.revision)
            views.building.receive(
                facility_pb2.WatchFacilityResponse(
                    position=position, meters=[] if removed else [fact], all_meters=removed
                )
            )
            return
        if kind := _FACTS.get(type(fact)):
            fact = facility_pb2.FacilityFact(**{kind: fact})
        mirror, response, field = {
            inventory_pb2.Node: (views.nodes, inventory_pb2.WatchNodesResponse(), "node"),
            facility_pb2.FacilityFact: (views.building, facility_pb2.WatchFacilityResponse(), "fact"),
            attestation_pb2.DeviceVerdict: (views.verdicts, attestation_pb2.WatchVerdictsResponse(), "verdict"),
        }[type(fact)]
        response.position.phase, response.position.revision = event_pb2.WATCH_PHASE_CHANGES, mirror.revision + 1
        response.changes.add(event=event_pb2.Event(removed=removed), **{field: fact})
        mirror.receive(response)
