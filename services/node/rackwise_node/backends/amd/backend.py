"""The AMD backend, and its two sources."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from rackwise_node.backends.amd import amd_smi, rocm_smi
from rackwise_node.backends.amd.host_nodes import host_nodes
from rackwise_node.backends.amd.links import with_links
from rackwise_node.backends.device_ids import host_identity
from rackwise_node.backends.drm import render_nodes
from rackwise_node.backends.facts import DeviceFacts, Sample
from rackwise_node.backends.handover import Handover, HostNodes, Needs, Share, host_node
from rackwise_node.backends.host_readings import HostReadings
from rackwise_node.backends.interface import Backend, BackendError, Probe
from rackwise_node.backends.source_chain import SourceChain
from rackwise_node.backends.sysfs import with_numa_node
from rackwise_node.backends.tool import Tool

_ROCM_SMI_COMMON = ("--showuniqueid", "--showbus", "--showmaxpower", "--showmeminfo", "vram", "--json")
_ROCM_SMI_FACTS = ("--showproductname", "--showdriverversion", "--showtoponuma", "--showtopotype")
_ROCM_SMI_READINGS = ("--showtemp", "--showuse", "--showpower")


class AmdBackend(SourceChain):
    vendor = "amd"

    def __init__(self) -> None:
        super().__init__([AmdSmiSource(), RocmSmiSource()])

    def probe(self) -> Probe:
        probe, runtimes = super().probe(), (_rocm_runtime(),)
        return replace(probe, devices=tuple(replace(device, runtimes=runtimes) for device in probe.devices))

    def prepare(self, handover: Handover) -> Needs:
        """ROCm's libraries do not depend on the kernel driver's version, so images bring their own."""
        if not handover.for_container:
            return Needs()
        cards = (node for share in handover.shares for node in render_nodes(share.device, handover.root))
        return Needs(device_nodes=(host_node(handover.root, "/dev/kfd"), *cards))

    def host_nodes(self, share: Share, root: Path) -> HostNodes:
        return host_nodes(share.device.pci_address, root)


class AmdSmiSource(Backend):
    vendor = "amd"

    def __init__(self) -> None:
        self._tool = _rocm_tool("amd-smi")
        self._readings = HostReadings(self._read_all)
        self._uuids: Mapping[int, str] = {}  # By amd-smi's index, which is all that its readings carry.

    def probe(self) -> Probe:
        return self._tool.probe(self.vendor, self._list_devices)

    def sample(self, uuid: str) -> Sample:
        return self._readings.sample(uuid)

    def _list_devices(self) -> list[DeviceFacts]:
        devices = {index: with_numa_node(device) for index, device in self._read_static().items()}
        self._readings.expect(frozenset(device.uuid for device in devices.values()))
        if len(devices) > 1:
            with suppress(BackendError):  # Links are worth having, but not worth losing the cards for.
                paths = self._tool.run("topology", "--json").parsed(amd_smi.parse_link_types)
                devices = with_links(devices, paths)
        return list(devices.values())

    def _read_static(self) -> dict[int, DeviceFacts]:
        devices = self._tool.run("static", "--json").parsed(partial(amd_smi.parse_facts, host=host_identity()))
        self._uuids = {index: device.uuid for index, device in devices.items()}
        return devices

    def _read_all(self) -> dict[str, Sample]:
        samples = self._tool.run("metric", "--json").parsed(amd_smi.parse_samples)
        if samples.keys() != self._uuids.keys():  # A card came or went, which renumbers the others.
            self._read_static()
        uuids = self._uuids
        if samples.keys() != uuids.keys():
            raise BackendError("`amd-smi metric` and `amd-smi static` list different GPUs")
        return {uuids[index]: sample for index, sample in samples.items()}


class RocmSmiSource(Backend):
    vendor = "amd"

    def __init__(self) -> None:
        self._tool = _rocm_tool("rocm-smi")
        self._readings = HostReadings(self._read_all)

    def probe(self) -> Probe:
        return self._tool.probe(self.vendor, self._list_devices)

    def sample(self, uuid: str) -> Sample:
        return self._readings.sample(uuid)

    def _list_devices(self) -> list[DeviceFacts]:
        run = self._tool.run(*_ROCM_SMI_FACTS, *_ROCM_SMI_COMMON)
        if run.said("No AMD GPUs"):
            return []
        devices = run.parsed(partial(rocm_smi.parse_facts, host=host_identity()))
        self._readings.expect(frozenset(device.uuid for device in devices))
        return [with_numa_node(device) for device in devices]

    def _read_all(self) -> dict[str, Sample]:
        run = self._tool.run(*_ROCM_SMI_READINGS, *_ROCM_SMI_COMMON)
        return run.parsed(partial(rocm_smi.parse_samples, host=host_identity()))


def _rocm_tool(name: str) -> Tool:
    """ROCm's folder is seldom on a service's PATH."""
    return Tool(name, extra_folder=str(_rocm_folder() / "bin"))


def _rocm_folder() -> Path:
    return Path(os.environ.get("ROCM_PATH") or "/opt/rocm")


def _rocm_runtime() -> str:
    with suppress(OSError, UnicodeError):
        if version := re.match(r"[0-9]{1,4}\.[0-9]{1,4}", (_rocm_folder() / ".info/version").read_text()):
            return f"rocm:{version[0]}"
    return "rocm"
