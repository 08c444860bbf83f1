"""Passthrough, on a sysfs tree in a temporary folder."""

import asyncio
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from rackwise import FailedPreconditionError
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_UNKNOWN
from rackwise.v1.job_pb2 import SHARING_MODE_MPS
from rackwise_cli.text.hypervisor_text import libvirt_settings, qemu_settings
from rackwise_node.backends.interface import BackendError
from rackwise_node.drivers.vm import prepare_machine
from rackwise_node.hardware.pci_bus import PciBus
from tests.node.fake_node import FakeNode, found, unprepared
from tests.node.hardware.test_lifecycle import Scrubbing
from tests.node.runner.test_reconciler import releasing, report_on

CARD, SOUND, OTHER, BRIDGE = "0000:3b:00.0", "0000:3b:00.1", "0000:1a:00.0", "0000:3a:00.0"
AT_FIRST = {CARD: "nvidia", SOUND: "snd_hda_intel", OTHER: "nvidia", BRIDGE: "pcieport"}


class Kernel:
    """Keeps the tree, and answers writes to it as Linux does."""

    def __init__(self, root):
        self.root, self.bus, self.refused = root, root / "sys/bus/pci", set()
        for driver in {*AT_FIRST.values(), "vfio-pci"}:
            (self.bus / "drivers" / driver).mkdir(parents=True)
        (root / "dev/vfio").mkdir(parents=True)
        for address, kind, group in (
            (CARD, "030200", 7),
            (SOUND, "040300", 7),
            (BRIDGE, "060400", 7),
            (OTHER, "030200", 3),
        ):
            self.add(address, kind, group)
            (self.bus / "devices" / address / "driver").symlink_to(self.bus / "drivers" / AT_FIRST[address])

    def add(self, address, kind, group):
        device, members = self.bus / "devices" / address, self.root / f"sys/kernel/iommu_groups/{group}/devices"
        for folder in (device, members):
            folder.mkdir(parents=True, exist_ok=True)
        (device / "class").write_text(f"0x{kind}\n")
        (device / "driver_override").write_text("\n")
        (device / "iommu_group").symlink_to(members.parent)
        (members / address).symlink_to(device)

    def drivers(self):
        return {address: PciBus(self.root).driver(address) for address in AT_FIRST}

    def write(self, path, text):
        assert path.is_relative_to(self.root)
        if path.name == "driver_override":
            path.write_text(text)
        elif path.name == "unbind":
            (self.bus / "devices" / text / "driver").unlink()
        else:
            driver, override = path.parent.name, (self.bus / "devices" / text / "driver_override").read_text().strip()
            if driver in self.refused or driver != (override or AT_FIRST[text]):
                raise BackendError(f"cannot write to {path}: No such device")
            (self.bus / "devices" / text / "driver").symlink_to(path.parent)


class Driver(Scrubbing):
    """It lists only the cards that are bound to it."""

    def __init__(self, kernel):
        super().__init__()
        self._kernel = kernel

    def probe(self):
        probe, drivers = found("GPU-a", "GPU-b"), self._kernel.drivers()
        cards = (replace(card, pci_address=address) for card, address in zip(probe.devices, (CARD, OTHER), strict=True))
        return replace(probe, devices=tuple(card for card in cards if drivers[card.pci_address] == "nvidia"))


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    started = Kernel(tmp_path / "host")
    monkeypatch.setattr(PciBus, "write", started.write)
    return started


async def start(kernel, allow_vfio=True, **share):
    settings = {"driver_root": kernel.root, "allow_vfio": allow_vfio}
    node = await FakeNode(kernel.root.parent, backend=Driver(kernel), simulated=False, settings=settings).start()
    node.follow_claims()
    node.scheduler.claimable["vm"] = unprepared("vm", "GPU-a", **share)
    return node


async def test_a_card_is_bound_with_its_functions_and_bound_back_after_a_restart(kernel):
    node = await start(kernel)
    machine = await prepare_machine(node.agent, "vm")
    assert await prepare_machine(node.agent, "vm") == machine
    assert kernel.drivers() == AT_FIRST | {CARD: "vfio-pci", SOUND: "vfio-pci"}
    assert (machine.cards[0].group_device, machine.vfio_display_addresses) == ("/dev/vfio/7", [CARD])
    assert (
        f"vfio-pci,host={CARD},bus=rackwise0,addr=0.0,multifunction=on -device vfio-pci,host={SOUND}"
        in qemu_settings(machine)
    )
    addresses = [each.attrib for each in ElementTree.fromstring(libvirt_settings(machine)).iter("address")]
    assert addresses == [
        {"domain": "0x0000", "bus": "0x3b", "slot": "0x00", "function": f"0x{each}"} for each in (0, 1)
    ]

    node = await start(kernel)
    await node.monitor.detect()
    assert node.device().health == HEALTH_HEALTHY
    assert await report_on(node, releasing("vm", "GPU-a")) == {"vm": ""}
    assert (kernel.drivers(), node.backend.resets) == (AT_FIRST, [("vm", "GPU-a")])


@pytest.mark.parametrize(
    ("spoil", "options", "words"),
    [
        (lambda kernel: kernel.add("0000:3c:00.0", "020000", 7), {}, "shares IOMMU group 7 with 0000:3c:00.0"),
        (lambda kernel: (kernel.bus / "devices" / CARD / "iommu_group").unlink(), {}, "no IOMMU group"),
        (lambda kernel: (kernel.bus / "drivers/vfio-pci").rmdir(), {}, "modprobe vfio-pci"),
        (id, {"allow_vfio": False}, "allow_vfio"),
        (id, {"mode": SHARING_MODE_MPS}, "needs whole cards"),
    ],
    ids=["shared group", "no iommu", "no driver", "not allowed", "share"],
)
async def test_a_card_that_cannot_be_isolated_is_left_as_it_is(kernel, spoil, options, words):
    spoil(kernel)
    node = await start(kernel, **options)
    with pytest.raises(FailedPreconditionError, match=words):
        await prepare_machine(node.agent, "vm")
    assert (kernel.drivers(), node.scheduler.claims) == (AT_FIRST, [])


async def test_a_bind_that_fails_halfway_ends_the_job_and_is_undone(kernel):
    node, kernel.refused = await start(kernel), {"vfio-pci"}
    with pytest.raises(FailedPreconditionError, match="The allocation has ended"):
        await prepare_machine(node.agent, "vm")
    assert await report_on(node, releasing("vm", "GPU-a")) == {"vm": ""}
    assert kernel.drivers() == AT_FIRST


async def test_a_machine_that_still_runs_keeps_the_card_booked_and_a_refusing_driver_quarantines_it(kernel):
    node = await start(kernel)
    await prepare_machine(node.agent, "vm")
    with (kernel.root / "dev/vfio/7").open("w"):
        assert "stop that virtual machine" in (await report_on(node, releasing("vm", "GPU-a")))["vm"]
    assert not node.device().fault_id
    kernel.refused = {"nvidia"}
    assert "No such device" in (await report_on(node, releasing("vm", "GPU-a")))["vm"]
    assert node.device().fault_id


async def test_after_a_forced_release_the_card_takes_no_work_until_it_is_bound_back(kernel):
    node = await start(kernel)
    await prepare_machine(node.agent, "vm")
    node.assign()
    running = asyncio.create_task(node.agent.passthrough.run())
    await asyncio.sleep(0)
    assert node.device().health == HEALTH_UNKNOWN
    while node.monitor.away:
        await asyncio.sleep(0.01)
    running.cancel()
    assert kernel.drivers() == AT_FIRST
