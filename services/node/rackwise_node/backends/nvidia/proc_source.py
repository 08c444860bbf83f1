"""The driver's files in /proc as a source: they name the cards, and say nothing of their health."""

import re
from dataclasses import replace
from pathlib import Path

from rackwise_node.backends.device_ids import host_identity, pci_address, with_stable_ids
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.interface import Backend, Outcome, Probe
from rackwise_node.backends.nvidia.proc_information import by_pci_address, parse_card
from rackwise_node.backends.sysfs import with_numa_node
from rackwise_node.backends.tool_output import OutputError

PROC_DRIVER = Path("/proc/driver/nvidia")

_DRIVER_VERSION = re.compile(r"^NVRM version:.*? ([0-9]+(?:\.[0-9]+)+) ", re.MULTILINE)
_MINOR = re.compile(r"^Device Minor:\s+([0-9]{1,3})$", re.MULTILINE)


class ProcSource(Backend):
    vendor = "nvidia"

    def __init__(self, driver: Path = PROC_DRIVER) -> None:
        self._driver = driver

    def probe(self) -> Probe:
        gpus = self._driver / "gpus"
        source = str(self._driver)
        try:
            entries = sorted(gpus.iterdir())
        except FileNotFoundError:
            return Probe(self.vendor, Outcome.NO_TOOLCHAIN, detail=f"{gpus} does not exist")
        except OSError as error:
            return Probe(self.vendor, Outcome.FAILED, source=source, detail=f"{gpus}: {error.strerror}")
        if not entries:
            return Probe(self.vendor, Outcome.NO_DEVICES, source=source, detail=f"{gpus} is empty")
        cards, skipped = [], []
        driver_version = self._driver_version()
        for entry in entries:
            try:
                cards.append(replace(_read_card(entry), driver_version=driver_version))
            except (OSError, OutputError) as error:
                skipped.append(f"skipped {entry}: {getattr(error, 'strerror', error)}")
        devices = with_stable_ids(by_pci_address(cards), host_identity())
        return Probe(self.vendor, Outcome.FOUND if devices else Outcome.FAILED, devices, source, "; ".join(skipped))

    def minor_number(self, address: str) -> int | None:
        """Of the node in /dev of the card at that PCI address."""
        try:
            match = _MINOR.search((self._driver / "gpus" / address / "information").read_text(errors="replace"))
        except OSError:
            return None
        return int(match[1]) if match else None

    def _driver_version(self) -> str:
        try:
            match = _DRIVER_VERSION.search((self._driver / "version").read_text(errors="replace"))
        except OSError:
            return ""
        return match[1] if match else ""


def _read_card(entry: Path) -> DeviceFacts:
    card = parse_card((entry / "information").read_text(errors="replace"))
    return with_numa_node(replace(card, pci_address=card.pci_address or pci_address(entry.name)))
