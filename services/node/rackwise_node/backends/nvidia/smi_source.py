"""nvidia-smi as a source, for hosts where NVML cannot be loaded."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from rackwise_node.backends.device_ids import host_identity
from rackwise_node.backends.facts import DeviceFacts, GpuProcess, Sample
from rackwise_node.backends.interface import Backend, BackendError, DeviceLostError, Probe, UnsupportedError
from rackwise_node.backends.nvidia.smi_topology import with_topology
from rackwise_node.backends.nvidia.smi_xml import parse_facts, parse_samples, without_process_names
from rackwise_node.backends.sysfs import with_numa_node
from rackwise_node.backends.tool import Tool

WITHOUT_NVML = "its XIDs cannot be watched without NVML (allow_unwatched_gpus lets it work regardless)"

# Exit statuses, from nvidia-smi's manual.
_NOT_SUPPORTED = 3
_NOT_FOUND = 6
_OFF_THE_BUS = 15


class SmiSource(Backend):
    vendor = "nvidia"

    def __init__(self) -> None:
        self._tool = Tool("nvidia-smi")
        self._selectors: dict[str, str] = {}  # What names each device to `nvidia-smi -i`.

    def probe(self) -> Probe:
        return self._tool.probe(self.vendor, self._list_devices)

    def sample(self, uuid: str) -> Sample:
        # One run for each card, so that a hung or lost one does not blind the others.
        run = self._tool.run("-q", "-x", "-i", self._selector(uuid))
        run = replace(run, stdout=without_process_names(run.stdout))
        if run.status in (_NOT_FOUND, _OFF_THE_BUS):
            raise DeviceLostError(run.complaint())
        for fault in ("GPU is lost", "GPU requires reset"):
            if run.said(f"<gpu_temp>{fault}<"):
                raise DeviceLostError(f"nvidia-smi says of {uuid}: {fault}")
        if run.said("<gpu_temp>Unknown Error<") or run.said("<processes>Unknown Error"):
            raise BackendError(f"nvidia-smi cannot read {uuid}: Unknown Error")
        samples = run.parsed(parse_samples)
        if len(samples) != 1:
            raise BackendError(f"`{run.command}` described {len(samples)} GPUs, not one")
        return replace(samples[0], unwatched=WITHOUT_NVML)

    def processes(self, uuid: str) -> tuple[GpuProcess, ...]:
        processes = self.sample(uuid).processes
        if processes is None:
            raise UnsupportedError(f"nvidia-smi does not list the processes on {uuid}")
        return processes

    def set_power_limit(self, uuid: str, watts: int) -> None:
        run = self._tool.run("-i", self._selector(uuid), f"--power-limit={watts}")
        # For a card without power management it prints a warning, and exits with 0.
        if run.status == _NOT_SUPPORTED or run.said("not supported"):
            raise UnsupportedError(run.complaint())
        if run.status != 0:
            raise BackendError(run.complaint())

    def is_exclusive(self, uuid: str) -> bool:
        run = self._tool.run("-i", self._selector(uuid), "--query-gpu=compute_mode", "--format=csv,noheader")
        return run.said("Exclusive_Process")

    def set_exclusive(self, uuid: str, is_on: bool) -> None:
        mode = "EXCLUSIVE_PROCESS" if is_on else "DEFAULT"
        if (run := self._tool.run("-i", self._selector(uuid), f"--compute-mode={mode}")).status:
            raise BackendError(run.complaint())

    def _list_devices(self) -> list[DeviceFacts]:
        run = self._tool.run("-q", "-x")
        if run.status == _NOT_FOUND:
            return []
        devices = run.parsed(partial(parse_facts, host=host_identity()))
        with suppress(BackendError):  # Links are worth having, but not worth losing the cards for.
            devices = self._tool.run("topo", "-m").parsed(partial(with_topology, devices))
        for device in devices:
            own_uuid = device.uuid.startswith("GPU-")
            self._selectors[device.uuid] = device.uuid if own_uuid else device.pci_address
        return [with_numa_node(device) for device in devices]

    def _selector(self, uuid: str) -> str:
        if not self._selectors.get(uuid):
            raise BackendError(f"no probe has found the device {uuid}")
        return self._selectors[uuid]
