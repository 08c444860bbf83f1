"""Passthrough, on a sysfs tree in a temporary folder."""

import asyncio
import os
import subprocess
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from rackwise import FailedPreconditionError
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_UNKNOWN
from rackwise.v1.job_pb2 import SHARING_MODE_MPS
from rackwise_cli.text.hypervisor_text import libvirt_settings, qemu_settings
from rackwise_node.backends.interface import BackendError
from rackwise_node.drivers.vm import prepare_machine
from rackwise_node.hardware import device_holders, pci_bus
from rackwise_node.hardware.pci_bus import PciBus, StuckError
from tests.node.fake_node import FakeNode, found, unprepared
from tests.node.hardware.test_lifecycle import Scrubbing
from tests.node.runner.test_reconciler import releasing, report_on

CARD, SOUND, OTHER, BRIDGE = "0000:3b:00.0", "0000:3b:00.1", "0000:1a:00.0", "0000:3a:00.0"
AT_FIRST = {CARD: "nvidia", SOUND: "snd_hda_intel", OTHER: "nvidia", BRIDGE: "pcieport"}


class Kernel:
    """Keeps the tree, and answers writes to it as Linux does."""

    def __init__(self, root):
        self.root, self.bus, self.refused = root, root / "sys/bus/pci", set()
        self.is_persistent, self.is_open, self.waits = False, lambda: False, 0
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
        elif path.name == "unbindLock":
            path.write_text("0\n" if self.is_open() else text)
        elif path.name == "unbind":
            if text in (CARD, SOUND) and (self.is_persistent or self.is_open()):
                self.waits += 1
                raise BackendError("Linux would wait here for as long as the card is open")
            if "unbind" in self.refused:
                raise BackendError(f"cannot write to {path}: Read-only file system")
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

    def is_persistent(self, uuid):
        return self._kernel.is_persistent

    def set_persistent(self, uuid, is_on):
        assert self._kernel.drivers()[CARD] == "nvidia"
        self._kernel.is_persistent = is_on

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


@pytest.fixture
def holder(kernel):
    """A process with a node of the card open. A terminal plays the node, since it has a number of its own."""

    def start(node=f"{CARD}/drm/card1"):
        number = os.fstat(terminal).st_rdev
        (folder := kernel.bus / "devices" / node).mkdir(parents=True)
        (folder / "dev").write_text(f"{os.major(number)}:{os.minor(number)}\n")
        started.append(process := subprocess.Popen(["sleep", "120"], stdin=terminal))
        os.close(terminal)
        kernel.is_open = lambda: process.poll() is None
        return process

    started, (other_end, terminal) = [], os.openpty()
    yield start
    for process in started:
        process.kill()
        process.wait()
    os.close(other_end)


async def test_persistence_ends_for_the_unbind_and_is_back_after_a_restart_and_the_release(kernel):
    kernel.is_persistent = True
    node = await start(kernel)
    for _ in range(2):
        await prepare_machine(node.agent, "vm")
    node = await start(kernel)
    assert await report_on(node, releasing("vm", "GPU-a")) == {"vm": ""}
    assert (kernel.drivers(), kernel.is_persistent, kernel.waits) == (AT_FIRST, True, 0)


@pytest.mark.parametrize("device", [f"{CARD}/drm/card1", f"{SOUND}/sound/card0/controlC0"])
async def test_a_holder_is_named_and_no_unbind_waits_for_it(kernel, holder, monkeypatch, device):
    monkeypatch.setattr(device_holders, "WAIT_SECONDS", 0)
    kernel.is_persistent, process, node = True, holder(device), await start(kernel)
    with pytest.raises(FailedPreconditionError, match=rf"held open by sleep \(process {process.pid}\)"):
        await prepare_machine(node.agent, "vm")
    assert await report_on(node, releasing("vm", "GPU-a")) == {"vm": ""}
    assert (kernel.drivers(), kernel.is_persistent, kernel.waits) == (AT_FIRST, True, 0)


async def test_a_holder_that_leaves_in_time_is_waited_for(kernel, holder, monkeypatch):
    def leave(_seconds):
        process.kill()
        process.wait()

    process, node = holder(), await start(kernel)
    monkeypatch.setattr(device_holders, "time", SimpleNamespace(monotonic=lambda: 0, sleep=leave))
    await prepare_machine(node.agent, "vm")
    assert (kernel.drivers()[CARD], kernel.waits) == ("vfio-pci", 0)


def test_the_drivers_lock_comes_before_the_unbind_and_is_given_back_if_that_fails(kernel):
    (lock := kernel.root / f"proc/driver/nvidia/gpus/{CARD}/unbindLock").parent.mkdir(parents=True)
    lock.write_text("0\n")
    bus, kernel.is_open = PciBus(kernel.root), lambda: True
    with pytest.raises(BackendError, match="unbindLock"):
        bus.bind(CARD, "vfio-pci")
    kernel.is_open, kernel.refused = lambda: False, {"unbind"}
    with pytest.raises(BackendError, match="Read-only"):
        bus.bind(CARD, "vfio-pci")
    assert (lock.read_text(), kernel.waits) == ("0\n", 0)
    kernel.refused = set()
    bus.bind(CARD, "vfio-pci")
    assert lock.read_text() == "1\n"


def test_a_write_that_never_returns_holds_no_thread_and_is_not_repeated(tmp_path, monkeypatch):
    bus, override = PciBus(tmp_path), Kernel(tmp_path).bus / "devices" / CARD / "driver_override"
    bus.write(override, "vfio-pci")
    assert override.read_text() == "vfio-pci"
    with pytest.raises(BackendError, match="Is a directory"):
        bus.write(tmp_path, "1")
    override.unlink()
    os.mkfifo(override)  # Nobody reads it, so a write waits.
    monkeypatch.setattr(pci_bus, "WRITE_SECONDS", 0.05)
    monkeypatch.setattr(subprocess.Popen, "kill", lambda _: None)  # As for a process that waits in the kernel.
    with pytest.raises(StuckError) as stuck:
        bus.bind(CARD, "vfio-pci")
    try:
        with pytest.raises(BackendError, match=f"process {stuck.value.writer.pid}"):
            bus.bind(CARD, "nvidia")
    finally:
        monkeypatch.undo()
        stuck.value.writer.kill()
        stuck.value.writer.wait()
    override.unlink()
    override.touch()
    bus.bind(CARD, "nvidia")
