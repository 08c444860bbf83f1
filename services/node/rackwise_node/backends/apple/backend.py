"""The backend for Macs. It takes no readings, since neither of its tools gives any."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from rackwise_node.backends.apple.system_profiler import parse_facts
from rackwise_node.backends.device_ids import host_identity
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.interface import Backend, BackendError, Probe
from rackwise_node.backends.tool import Tool
from rackwise_node.backends.tool_output import mebibytes


class AppleBackend(Backend):
    vendor = "apple"

    def __init__(self) -> None:
        self._profiler = Tool("system_profiler")
        self._sysctl = Tool("sysctl")

    def probe(self) -> Probe:
        return self._profiler.probe(self.vendor, self._list_devices)

    def _list_devices(self) -> list[DeviceFacts]:
        run = self._profiler.run("-json", "SPDisplaysDataType", "SPHardwareDataType")
        devices = run.parsed(partial(parse_facts, host=host_identity()))
        return [self._with_unified_memory(device) for device in devices]

    def _with_unified_memory(self, device: DeviceFacts) -> DeviceFacts:
        """Apple silicon has no memory of its own: it uses the host's."""
        if device.vendor == "apple" and device.memory_mib is None:
            with suppress(BackendError):
                size = self._sysctl.run("-n", "hw.memsize").stdout
                return replace(device, memory_mib=mebibytes(size, bare_unit="B") or None)
        return device
