"""Inventory's servicer on a real database and a manual clock, called through grpcio-testing."""

import pytest

from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED, Device
from rackwise.v1.facility_pb2 import FindRestrictionsResponse
from rackwise_inventory import service
from rackwise_inventory.settings import InventorySettings
from tests.clock import ManualClock
from tests.servicer_double import ServicerDouble


def card(uuid, **fields):
    return Device(**{"uuid": uuid, "model": "NVIDIA H100", "memory_mib": 81559, "health": HEALTH_HEALTHY} | fields)


def faulty(uuid, fault_id):
    return card(uuid, health=HEALTH_QUARANTINED, health_reason="XID 79", fault_id=fault_id)


def registration(name, *cards, **fields):
    devices = [card(each) if isinstance(each, str) else each for each in cards]
    return pb.RegisterNodeRequest(node=pb.Node(**{"name": name, "host_id": name, "devices": devices} | fields))


class InventoryDouble:
    def __init__(self, state):
        self._state, self._clock = state, ManualClock()
        self.restrictions = []
        """What facility answers."""
        self._start()

    def _start(self):
        settings = InventorySettings(state=self._state, enforce_timeout_seconds=0.001)
        self._service = service.build(settings, Surroundings(self._state, self._clock, Peers(str)))
        double = ServicerDouble(self._service.servicers)
        self.call, self.read = double.call, double.read
        self.servicer = self._service.servicers[0][1]
        self.servicer.facility.find = self._find_restrictions

    async def _find_restrictions(self, _request):
        return FindRestrictionsResponse(domains=self.restrictions)

    async def stop(self):
        for on_stop in self._service.on_stop:
            await on_stop()

    async def restart(self):
        await self.stop()
        self._start()

    async def pass_time(self, seconds, step_seconds=1):
        for _ in range(seconds // step_seconds):
            self._clock.advance(step_seconds)
            self.servicer.liveness.tick()
        await self.servicer.journal.settled()

    async def register(self, name, *cards, **fields):
        return (await self.call(registration(name, *cards, **fields))).node

    async def beat(self, name, *readings, host_id=None):
        """Whether it counted."""
        beat = pb.NodeBeat(node=name, host_id=host_id or name, readings=readings)
        return not (await self.call(pb.HeartbeatRequest(beats=[beat]))).unregistered_nodes

    async def node(self, name):
        return (await self.call(pb.GetNodeRequest(node=name))).node

    async def device(self, uuid):
        return (await self.call(pb.GetDeviceRequest(device_uuid=uuid))).device

    async def actions(self, name):
        return [change.event.action for change in (await self.call(pb.ListNodeHistoryRequest(node=name))).changes]

    async def refused(self, request, error, words):
        """Checks too that the call changed nothing."""

        async def state():
            await self.servicer.journal.settled()
            return await self.read(pb.WatchNodesRequest()), await self.call(pb.ListReadingsRequest())

        before = await state()
        with pytest.raises(error, match=words):
            await self.call(request)
        assert await state() == before
