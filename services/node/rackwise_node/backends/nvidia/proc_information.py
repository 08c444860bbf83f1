"""Parses /proc/driver/nvidia/gpus/*/information."""

import re

from rackwise_node.backends.device_ids import pci_address, with_stable_ids
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.tool_output import OutputError, mebibytes, printable, text

_OTHER_KEYS = {"irq", "gpu uuid", "uuid", "video bios", "video memory", "bus location", "device minor"}
_VIDEO_MEMORY = re.compile(r"[0-9]+ ?Mi?B", re.IGNORECASE)


def is_information(output: str) -> bool:
    """A Model line alone does not settle it, since lscpu and others print one too."""
    keys = {key for key, _ in _entries(output)}
    return "model" in keys and (keys == {"model"} or not keys.isdisjoint(_OTHER_KEYS))


def parse_card(output: str) -> DeviceFacts:
    """One file. The uuid is as written, and may be empty or a row of question marks."""
    values = dict(_entries(output))
    if not values.get("model"):
        raise OutputError("it has no Model line")
    memory = values.get("video memory", "")
    return DeviceFacts(
        uuid=text(values.get("gpu uuid")) or text(values.get("uuid")),
        vendor="nvidia",
        model=values["model"],
        memory_mib=(mebibytes(memory) or None) if _VIDEO_MEMORY.fullmatch(memory) else None,
        pci_address=pci_address(values.get("bus location", "")),
    )


def parse_facts(output: str, host: str) -> tuple[DeviceFacts, ...]:
    """The files of one or more cards, one after another, as `cat` prints them."""
    before, *cards = re.split(r"^(?=[ \t]*Model[ \t]*:)", output, flags=re.MULTILINE | re.IGNORECASE)
    if not cards:
        raise OutputError("it has no Model line")
    cards[0] = before + cards[0]
    if _ends_early(cards[-1]):
        raise OutputError("it is cut short in the middle of a line")
    return with_stable_ids(by_pci_address([parse_card(card) for card in cards]), host)


def by_pci_address(devices: list[DeviceFacts]) -> list[DeviceFacts]:
    return sorted(devices, key=lambda device: (len(device.pci_address), device.pci_address))


def _entries(output: str) -> list[tuple[str, str]]:
    parts = (line.partition(":") for line in output.splitlines())
    return [(printable(key).lower(), printable(value)) for key, colon, value in parts if colon]


def _ends_early(card: str) -> bool:
    """An editor may drop the last newline, but the driver goes on from the IRQ to the bus location."""
    if card.rstrip(" \t").endswith("\n"):
        return False
    values = dict(_entries(card))
    from_driver = "irq" in values or set(values) == {"model"}
    return from_driver and not pci_address(values.get("bus location", ""))
