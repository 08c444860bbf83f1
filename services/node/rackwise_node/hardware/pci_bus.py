"""The PCI bus as sysfs shows it: drivers, IOMMU groups, and moving a device from one driver to another."""

from contextlib import suppress
from pathlib import Path

from rackwise_node.backends.interface import BackendError

VFIO = "vfio-pci"

_DISPLAY_CLASS, _BRIDGE_CLASS = "0x03", "0x0604"


class PciBus:
    """The host's PCI devices and their drivers, as sysfs shows them."""

    def __init__(self, root: Path) -> None:
        self._root, self._bus = root, root / "sys/bus/pci"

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

    def bind(self, address: str, driver: str) -> None:
        """Empty leaves it without a driver. It can be repeated after a crash at any step."""
        device = self._device(address)
        # The override keeps the card's own driver from taking it back, and gives vfio-pci no other card of its model.
        self.write(device / "driver_override", VFIO if driver == VFIO else "\n")
        if self.driver(address) not in ("", driver):
            self.write(device / "driver/unbind", address)
        if driver and not self.driver(address):
            self.write(self._bus / "drivers" / driver / "bind", address)
        if self.driver(address) != driver:
            raise BackendError(f"{address} is bound to {self.driver(address) or 'no driver'}, not to {driver}")

    def write(self, path: Path, text: str) -> None:
        try:
            path.write_text(text)
        except OSError as error:
            raise BackendError(f"cannot write to {path}: {error.strerror}") from None

    def _device(self, address: str) -> Path:
        return self._bus / "devices" / address

    def _class(self, address: str) -> str:
        return _text(self._device(address) / "class")


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
