"""Which repairs a node begins and which it calls off, in the test's own process."""

import asyncio
import os
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from rackwise.runtime.startup import StartupError
from rackwise.v1 import check_pb2 as pb
from rackwise.v1.assignment_pb2 import Assignment
from rackwise.v1.device_pb2 import DEVICE_STATE_MISSING
from rackwise_node import service
from rackwise_node.backends.facts import Recovery
from rackwise_node.backends.interface import BackendError, DeviceLostError
from rackwise_node.settings import NodeSettings
from tests.node.fake_node import GOOD, FakeBackend, FakeNode, found, shard

RESET, REBOOT = pb.REPAIR_METHOD_RESET, pb.REPAIR_METHOD_REBOOT
WAITING, DRAINING, CALLED_OFF = pb.REPAIR_STATE_WAITING, pb.REPAIR_STATE_DRAINING, pb.REPAIR_STATE_CALLED_OFF
XID = replace(GOOD, xids=(119,))


class Stubborn(FakeBackend):
    resets_hardware = True
    resets = 0

    def reset_hardware(self, uuid):
        self.resets += 1
        raise BackendError("it is in use")


class RepairingNode(FakeNode):
    def __init__(self, state, boot_id="first"):
        settings = {"allow_repair": True, "reboot_command": "true", "check_when": []}
        super().__init__(state, backend=Stubborn(), settings=settings, simulated=False, boot_id=boot_id)
        self.repairs = self.agent.repairs

    @asynccontextmanager
    async def running(self):
        await self.start()
        task = asyncio.create_task(self.repairs.run())
        yield self
        assert task.cancel()

    def mark(self, *shards, **offline):
        self.agent.holdings.apply(Assignment(node="n1", shards=shards, **offline))

    async def settled(self, *missing):
        """The repair's state and method, once inventory has heard all that the node has to say."""
        for _ in range(20):
            stored = self.agent.report()
            for uuid in missing:
                stored.devices.add(uuid=uuid, state=DEVICE_STATE_MISSING)
            self.repairs.note_stored(stored)
            await asyncio.sleep(0)
        return self.repairs.repair.state, self.repairs.repair.method

    def permit(self):
        self.repairs.permit(self.repairs.repair)


async def lose(node):
    node.backend.probed, node.backend.samples["GPU-a"] = found("GPU-b"), DeviceLostError("it fell off the bus")
    await node.monitor.detect()


async def test_a_lost_card_that_detection_drops_before_any_reading_gets_a_reboot(tmp_path):
    async with RepairingNode(tmp_path).running() as node:
        node.mark()
        await lose(node)
        assert await node.settled("GPU-a") == (WAITING, REBOOT)
        repair = node.repairs.repair
        assert (repair.device_uuids, repair.cause) == (["GPU-a"], "the driver lost it: it fell off the bus")


@pytest.mark.parametrize(
    ("boot_id", "missing", "is_repaired"),
    [("first", ["GPU-a"], True), ("second", ["GPU-a"], False), ("first", [], False)],
    ids=["the service restarted", "a reboot has not brought it back", "it is in another node"],
)
async def test_a_card_that_was_lost_earlier_gets_a_reboot_only_if_one_could_help(
    tmp_path, boot_id, missing, is_repaired
):
    await lose(await RepairingNode(tmp_path).start())
    later = RepairingNode(tmp_path, boot_id)
    later.backend.probed = found("GPU-b")
    async with later.running():
        later.mark()
        assert (await later.settled(*missing) == (WAITING, REBOOT)) == is_repaired


@pytest.mark.parametrize("offline", [{"offline": True}, {"offline_device_uuids": ["GPU-a"]}])
async def test_offline_hardware_is_repaired_only_once_it_is_online(tmp_path, offline):
    async with RepairingNode(tmp_path).running() as node:
        await node.read(XID)
        await node.settled()
        assert not node.repairs.repair.id, "the scheduler has not yet said what is offline"
        node.mark(**offline)
        assert await node.settled() == (CALLED_OFF, RESET)
        node.mark(shard("a", "GPU-a"))
        assert await node.settled() == (WAITING, RESET)
        node.permit()
        assert await node.settled() == (DRAINING, RESET)
        node.mark(**offline)
        assert (await node.settled(), node.backend.resets) == ((CALLED_OFF, RESET), 0)


async def test_an_offline_card_prevents_a_reboot_for_its_neighbour_but_no_reset(tmp_path):
    async with RepairingNode(tmp_path).running() as node:
        node.mark(offline_device_uuids=["GPU-b"])
        await node.read(XID)
        await node.read(GOOD)
        assert await node.settled() == (WAITING, RESET)
        node.permit()
        assert await node.agent.holdings.pulse.until(lambda: node.repairs.repair.method == REBOOT, 30)
        assert (await node.settled(), node.backend.resets) == ((CALLED_OFF, REBOOT), 1)
        assert "GPU-b is offline" in node.repairs.repair.message
        await node.read(replace(GOOD, recovery=Recovery.REBOOT))
        node.mark()
        assert await node.settled() == (WAITING, REBOOT)


def test_repair_is_refused_without_root(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(StartupError, match="allow_repair needs root"):
        service.build(NodeSettings(state=tmp_path, allow_repair=True), None, [RepairingNode(tmp_path).agent.machine])
