"""The PCI bus as sysfs shows it: drivers, IOMMU groups, and moving a device from one driver to another."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rackwise_node.backends.interface import BackendError
from rackwise_node.cgroups import device_numbers
from rackwise_node.cgroups.device_numbers import Numbers

VFIO = "vfio-pci"
WRITE_SECONDS = 30.0

_DISPLAY_CLASS, _BRIDGE_CLASS = "0x03", "0x0604"
_WRITER = """import os, sys
try:
    file = os.open(sys.argv[1], os.O_WRONLY)
    os.write(file, sys.argv[2].encode())
    os.close(file)
except OSError as error:
    sys.exit(error.strerror)
"""


class StuckError(BackendError):
    """A write waits in the kernel, where no signal ends it."""

    def __init__(self, path: Path, writer: "subprocess.Popen[bytes]") -> None:
        super().__init__(f"a write to {path} (process {writer.pid}) is stuck in the kernel, until the device is free")
        self.writer = writer


class PciBus:
    """The host's PCI devices and their drivers, as sysfs shows them."""

    def __init__(self, root: Path) -> None:
        self._root, self._bus = root, root / "sys/bus/pci"
        self._stuck: dict[str, StuckError] = {}

    def has_driver(self, name: str) -> bool:
        return (self._bus / "drivers" / name).is_dir()

    def driver(self, address: str) -> str:
        link = self._device(address) / "driver"
        return link.resolve().name if link.exists() else ""

    def group(self, address: str) -> str:
        """Empty without an IOMMU. A group that the kernel made up in its no-IOMMU mode isolates nothing."""
        group = self._device(address) / "iommu_group"
        return group.resolve().name if group.exists() and "noiommu" not in _text(group / "name") else ""

    def group_members(self, address: str) -> list[str]:
        """Without bridges, which do no DMA of their own and stay with the host."""
        members = (self._device(address) / "iommu_group/devices").iterdir()
        return sorted(each.name for each in members if not self._class(each.name).startswith(_BRIDGE_CLASS))

    def displays_on_vfio(self) -> list[str]:
        addresses = sorted(path.name for path in (self._bus / "devices").iterdir())
        return [
            each for each in addresses if self._class(each).startswith(_DISPLAY_CLASS) and self.driver(each) == VFIO
        ]

    def group_user(self, group: str) -> int | None:
        """A process that has the group's device open, which an unbind would wait on for ever."""
        device = self._root / "dev/vfio" / group
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                for descriptor in (process / "fd").iterdir():
                    with suppress(OSError):
                        if descriptor.readlink() == device:
                            return int(process.name)
        return None

    def nodes(self, address: str) -> Numbers:
        """Those that the kernel's own subsystems have made for it, as for a card's display and its sound."""
        sound = device_numbers.in_sysfs(self._device(address).glob("sound/card*/*/dev"))
        return device_numbers.of_pci_device(self._root, address) | sound

    def bind(self, address: str, driver: str) -> None:
        """Empty leaves it without a driver. It can be repeated after a crash at any step."""
        if (earlier := self._stuck.get(address)) and earlier.writer.poll() is None:
            raise BackendError(str(earlier))  # It holds the device's lock, for which each new write would wait.
        try:
            self._bind(address, driver)
        except StuckError as error:
            self._stuck[address] = error
            raise

    def write(self, path: Path, text: str) -> None:
        """By a child, since a thread that waits in the kernel would keep the service from ever exiting."""
        try:
            command = [sys.executable, "-I", "-S", "-c", _WRITER, str(path), text]
            writer = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
        except OSError as error:
            raise BackendError(f"cannot write to {path}: {error.strerror}") from None
        assert writer.stderr is not None
        with writer.stderr:
            try:
                complaint = writer.communicate(timeout=WRITE_SECONDS)[1]
            except subprocess.TimeoutExpired:
                writer.kill()
                raise StuckError(path, writer) from None
        if writer.returncode:
            raise BackendError(f"cannot write to {path}: {complaint.decode(errors='replace').strip()}")

    def _bind(self, address: str, driver: str) -> None:
        device = self._device(address)
        # The override keeps the card's own driver from taking it back, and gives vfio-pci no other card of its model.
        self.write(device / "driver_override", VFIO if driver == VFIO else "\n")
        if self.driver(address) not in ("", driver):
            self._unbind(address)
        if driver and not self.driver(address):
            self.write(self._bus / "drivers" / driver / "bind", address)
        if self.driver(address) != driver:
            raise BackendError(f"{address} is bound to {self.driver(address) or 'no driver'}, not to {driver}")

    def _unbind(self, address: str) -> None:
        """NVIDIA's driver has a lock on vGPU hosts. It gives that only for an idle card, and then admits nobody."""
        lock = self._root / "proc/driver/nvidia/gpus" / address / "unbindLock"
        if has_lock := lock.exists():
            self.write(lock, "1\n")
            if _text(lock) != "1":
                raise BackendError(f"the driver does not give the unbindLock of {address}: something is using the card")
        try:
            self.write(self._device(address) / "driver/unbind", address)
        except BackendError as error:
            if has_lock and not isinstance(error, StuckError):
                with suppress(BackendError):
                    self.write(lock, "0\n")
            raise

    def _device(self, address: str) -> Path:
        return self._bus / "devices" / address

    def _class(self, address: str) -> str:
        return _text(self._device(address) / "class")


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
