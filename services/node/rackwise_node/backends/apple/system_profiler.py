"""Parses `system_profiler -json SPDisplaysDataType`."""

import re
from collections.abc import Mapping

from rackwise_node.backends.device_ids import with_stable_ids
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.tool_output import (
    OutputError,
    fields,
    first_known,
    items,
    load_json,
    mebibytes,
    text,
    whole,
)

# An Intel Mac has other makers' GPUs.
_VENDORS = {
    "apple": {"apple", "0x106b"},
    "amd": {"amd", "ati", "radeon", "0x1002"},
    "nvidia": {"nvidia", "geforce", "0x10de"},
    "intel": {"intel", "0x8086"},
}
_MEMORY_KEYS = ("spdisplays_vram", "sppci_vram", "_spdisplays_vram", "spdisplays_vram_shared")


def is_system_profiler(document: object) -> bool:
    return "spdisplaysdatatype" in fields(document)


def parse_facts(output: str, host: str) -> tuple[DeviceFacts, ...]:
    report = fields(load_json(output))
    entries = report.get("spdisplaysdatatype")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise OutputError("it has no list under SPDisplaysDataType")
    # A Mac has no machine id, and its host name follows the network.
    for hardware in items(report.get("sphardwaredatatype")):
        host = text(fields(hardware).get("platform_uuid")) or host
    return with_stable_ids([device for entry in entries if (device := _facts(fields(entry)))], host)


def _facts(entry: Mapping[str, object]) -> DeviceFacts | None:
    """None for an entry that is only a display, as in a virtual machine."""
    model = text(entry.get("sppci_model"))
    name = model or text(entry.get("_name"))
    described = f"{text(entry.get('spdisplays_vendor'))} {text(entry.get('sppci_vendor'))} {name}"
    words = set(re.split(r"[^a-z0-9]+", described.lower()))
    vendor = next((vendor for vendor, marks in _VENDORS.items() if marks & words), "")
    if not model and not vendor:
        return None
    return DeviceFacts(
        uuid="",
        vendor=vendor or "unknown",
        model=name,
        memory_mib=first_known(*(mebibytes(entry.get(key)) for key in _MEMORY_KEYS)) or None,
        compute_units=whole(entry.get("sppci_cores")) or None,
    )
