"""Reads a tool's saved output, to show what a host would report without being on it."""

import re
from collections.abc import Iterable
from pathlib import Path

from rackwise.text import decode_text
from rackwise_node.backends.amd import amd_smi, rocm_smi
from rackwise_node.backends.apple import system_profiler
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.intel import xpu_smi
from rackwise_node.backends.interface import Outcome, Probe
from rackwise_node.backends.nvidia import proc_information, smi_xml
from rackwise_node.backends.tool_output import OutputError, holds_json, load_json

SIZE_LIMIT_BYTES = 16 * 2**20

# The file is from some other host, so ids derived from it should not look like this one's.
_HOST = "saved output"
_UNPRINTED = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\0\ufeff]")
_OTHER_FORMS = {
    r"NVSMI LOG|NVIDIA-SMI [0-9]": "nvidia-smi -q -x",
    r"ROCm System Management Interface": "rocm-smi --showallinfo --showmeminfo vram --json",
    r"MARKET_NAME:": "amd-smi static --json",
    r"PCI BDF Address:": "xpu-smi discovery -j",
    r"Chipset Model:|<string>SPDisplaysDataType": "system_profiler -json SPDisplaysDataType",
}
_KINDS = (
    "the output of `nvidia-smi -q -x`, a /proc/driver/nvidia/gpus/*/information file, "
    "or the JSON of rocm-smi, amd-smi, xpu-smi or system_profiler"
)


class SavedOutputError(ValueError):
    """The file cannot be used. The message names it, and says why."""


def read_saved_output(path: Path) -> Probe:
    """The devices in the file, whose kind is told from its content."""
    try:
        with path.open("rb") as file:
            content = file.read(SIZE_LIMIT_BYTES + 1)
    except OSError as error:
        raise SavedOutputError(f"{path}: cannot read it: {error.strerror or error}") from error
    if len(content) > SIZE_LIMIT_BYTES:
        raise SavedOutputError(f"{path}: it is larger than the limit of {SIZE_LIMIT_BYTES // 2**20} MiB")
    try:
        return _parse(re.sub(r"\r+\n?", "\n", _UNPRINTED.sub("", decode_text(content))))
    except OutputError as error:
        raise SavedOutputError(f"{path}: {error}") from error


def _parse(output: str) -> Probe:
    if not output.strip():
        raise OutputError("it is empty")
    if re.search(r"<(!DOCTYPE )?nvidia_smi_log", output):
        return _probe("nvidia", "nvidia-smi", smi_xml.parse_facts(output, _HOST))
    if proc_information.is_information(output):
        return _probe("nvidia", "/proc/driver/nvidia", proc_information.parse_facts(output, _HOST))
    if holds_json(output):
        document = load_json(output)
        if rocm_smi.is_rocm_smi(document):
            return _probe("amd", "rocm-smi", rocm_smi.parse_facts(output, _HOST))
        if amd_smi.is_amd_smi(document):
            return _probe("amd", "amd-smi", amd_smi.parse_facts(output, _HOST).values())
        if xpu_smi.is_xpu_smi(document):
            return _probe("intel", "xpu-smi", xpu_smi.parse_facts(output, _HOST).values())
        if system_profiler.is_system_profiler(document):
            return _probe("apple", "system_profiler", system_profiler.parse_facts(output, _HOST))
    for mark, command in _OTHER_FORMS.items():
        if re.search(mark, output):
            raise OutputError(f"this form of the tool's output is not read: save `{command}` instead")
    raise OutputError(f"it is not {_KINDS}")


def _probe(vendor: str, source: str, devices: Iterable[DeviceFacts]) -> Probe:
    if found := tuple(devices):
        return Probe(vendor, Outcome.FOUND, found, source)
    return Probe(vendor, Outcome.NO_DEVICES, source=source, detail="the file lists no GPU")
