"""Facility's servicer on a real database and a manual clock, called through grpcio-testing."""

from dataclasses import replace

import pytest

from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1 import facility_pb2 as pb
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.power_pb2 import Budget, Meter
from rackwise_facility import service
from rackwise_facility.settings import FacilitySettings
from tests.clock import ManualClock
from tests.servicer_double import ServicerDouble

LOCATIONS = {
    "n1": {"site": "fra", "room": "a", "rack": "r01", "pdu": "p1,p2"},
    "n2": {"site": "fra", "room": "b", "rack": "r01", "pdu": "p2"},
    "n3": {"site": "fra", "room": "b", "rack": "r02"},
}


def budgets(caps_watts, **fields):
    listed = [Budget(domain=domain, cap_watts=watts) for domain, watts in caps_watts.items()]
    return pb.ApplyBudgetsRequest(budgets=listed, **fields)


def reading(kind, subject, watts, **fields):
    return Meter(kind=f"METER_KIND_{kind.upper()}", subject=subject, watts=watts, **fields)


class FacilityDouble:
    def __init__(self, state):
        self.clock, self.use = ManualClock(), {}
        self._state = state
        self._start()

    def _start(self):
        self._peers = Peers(lambda _: f"unix:{self._state}/never-called")
        settings = FacilitySettings(state=self._state, enforce_timeout_seconds=0.001)
        self._service = service.build(settings, Surroundings(self._state, self.clock, self._peers))
        ((descriptor, built),) = self._service.servicers
        self.servicer = replace(built, catch_up=self._catch_up, use_of=self._use_of)
        built.fence.void_answers = self._catch_up
        double = ServicerDouble([(descriptor, self.servicer)])
        self.call, self.read = double.call, double.read
        for name, labels in LOCATIONS.items():
            self.servicer.directory.membership.apply(None, self.node(name, labels))

    @staticmethod
    def node(name, labels):
        return Node(name=name, labels=labels, devices=[{"uuid": f"{name}-{index}"} for index in range(2)])

    async def stop(self):
        for on_stop in self._service.on_stop:
            if on_stop != self.servicer.meter_store.save_all:  # As in a crash.
                await on_stop()
        await self._peers.close()

    async def restart(self):
        await self.stop()
        self._start()

    def after(self, seconds):
        return timestamp(self.clock.now_ns() + seconds * 10**9)

    def pass_time(self, seconds):
        self.clock.advance(seconds)
        self.servicer.meter_store.meters.flag_silent(self.clock.now_ns())
        self.servicer.directory.facts.remove_ended_holds(self.clock.now_ns())

    async def domains(self):
        return {domain.name: domain for domain in (await self.call(pb.ListDomainsRequest())).domains}

    async def limits(self):
        return {name: domain.limit_watts for name, domain in (await self.domains()).items() if domain.budget.domain}

    async def push(self, *readings):
        return await self.call(pb.PushReadingsRequest(readings=readings))

    async def meters(self, **filters):
        return {meter.subject: meter.watts for meter in (await self.call(pb.ListMetersRequest(**filters))).meters}

    async def state(self):
        position = (await self.call(pb.AcknowledgeFacilityRequest())).latest
        return await self.domains(), await self.call(pb.ListMetersRequest()), position

    async def refused(self, request, error, words):
        """Checks too that the call changed nothing."""
        before = await self.state()
        with pytest.raises(error, match=words):
            await self.call(request)
        assert await self.state() == before

    async def _catch_up(self):
        return True

    async def _use_of(self, _domains):
        return self.use
