"""The Intel backend."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from rackwise_node.backends.device_ids import host_identity
from rackwise_node.backends.facts import DeviceFacts, Sample
from rackwise_node.backends.intel.xpu_smi import parse_facts, parse_sample
from rackwise_node.backends.interface import Backend, BackendError, Probe
from rackwise_node.backends.sysfs import with_numa_node
from rackwise_node.backends.tool import Tool


class IntelBackend(Backend):
    vendor = "intel"

    def __init__(self) -> None:
        self._tool = Tool("xpu-smi")
        self._selectors: dict[str, str] = {}  # What names each device to `xpu-smi -d`.

    def probe(self) -> Probe:
        return self._tool.probe(self.vendor, self._list_devices)

    def sample(self, uuid: str) -> Sample:
        if uuid not in self._selectors:
            raise BackendError(f"no probe has found the device {uuid}")
        # `xpu-smi stats` reads one card at a time, so there is no run to share.
        return self._tool.run("stats", "-d", self._selectors[uuid], "-j").parsed(parse_sample)

    def _list_devices(self) -> list[DeviceFacts]:
        parse = partial(parse_facts, host=host_identity())
        devices = []
        for index, device in self._tool.run("discovery", "-j").parsed(parse).items():
            # By address where there is one: the numbers shift when a card goes.
            self._selectors[device.uuid] = device.pci_address or str(index)
            with suppress(BackendError):  # The card is there even if its details cannot be read.
                details = self._tool.run("discovery", "-d", str(index), "-j").parsed(parse).get(index, device)
                device = replace(
                    device,
                    memory_mib=details.memory_mib,
                    compute_units=details.compute_units,
                    driver_version=details.driver_version,
                )
            devices.append(with_numa_node(device))
        return devices
