"""The NVIDIA backend: three sources of facts, the CUDA driver for device memory, and the tools that share a card."""

import logging
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rackwise.launchers import ALLOCATION_VARIABLE
from rackwise_node.backends.facts import DeviceFacts, Mig
from rackwise_node.backends.handover import Handover, HostNodes, Needs, Share
from rackwise_node.backends.interface import BackendError, Probe
from rackwise_node.backends.nvidia import driver_files, mps_control
from rackwise_node.backends.nvidia.checkpoint import driver_can_checkpoint
from rackwise_node.backends.nvidia.gpu_reset import GpuReset
from rackwise_node.backends.nvidia.host_nodes import host_nodes, load_uvm
from rackwise_node.backends.nvidia.memory_holders import MemoryHolders
from rackwise_node.backends.nvidia.nvml_source import DEVICE_TIMEOUT_SECONDS, NvmlSource
from rackwise_node.backends.nvidia.proc_source import PROC_DRIVER, ProcSource
from rackwise_node.backends.nvidia.scrub import scrub
from rackwise_node.backends.nvidia.smi_source import WITHOUT_NVML, SmiSource
from rackwise_node.backends.source_chain import SourceChain
from rackwise_node.backends.tool import Tool

log = logging.getLogger(__name__)

_FIRST_OPENCL_3_DRIVER = 465
_BEFORE_PASCAL = ("Kepler", "Maxwell")
_BEFORE_VOLTA = (*_BEFORE_PASCAL, "Pascal")


class NvidiaBackend(SourceChain):
    vendor = "nvidia"
    sets_power_limits = True
    resets_by_scrubbing = True
    resets_hardware = True
    without_readings = WITHOUT_NVML
    self_test = (sys.executable, "-P", "-m", f"{__package__}.self_test")

    def __init__(
        self,
        *,
        proc_driver: Path = PROC_DRIVER,
        device_timeout_seconds: float = DEVICE_TIMEOUT_SECONDS,
        mps_timeout_seconds: float = mps_control.TIMEOUT_SECONDS,
        privileged: bool | None = None,
    ) -> None:
        self._privileged = os.geteuid() == 0 if privileged is None else privileged
        self._nvml = NvmlSource(device_timeout_seconds, privileged=self._privileged)
        self._proc = ProcSource(proc_driver)
        super().__init__([self._nvml, SmiSource(), self._proc])
        self._memory = MemoryHolders()
        self._mps = mps_control.MpsControl(privileged=self._privileged, timeout_seconds=mps_timeout_seconds)
        self._smi = Tool("nvidia-smi")
        self._gpu_reset = GpuReset()

    def probe(self) -> Probe:
        probe = super().probe()
        return replace(probe, devices=tuple(map(self._with_sharing, probe.devices)))

    def prepare(self, handover: Handover) -> Needs:
        load_uvm(handover.root)
        if not handover.for_container:
            return Needs()
        minors = {}
        for share in handover.shares:
            if (minor := self._minor_number(share.device)) is None:
                raise BackendError(f"the driver does not say which device node is that of {share.device.uuid}")
            minors[share.device.uuid] = minor
        return driver_files.container_needs(handover, minors)

    def host_nodes(self, share: Share, root: Path) -> HostNodes:
        return host_nodes(share, self._minor_number(share.device), root)

    def reset(self, allocation_id: str, uuid: str) -> None:
        # With the job's mark, so that the scrub is not foreign on the card.
        scrubbed_mib = scrub(uuid, {ALLOCATION_VARIABLE: allocation_id})
        log.info("scrubbed a card's memory", extra={"device": uuid, "memory_mib": scrubbed_mib})

    def reset_hardware(self, uuid: str) -> None:
        self._gpu_reset.reset(uuid)

    def is_persistent(self, uuid: str) -> bool:
        return bool(shutil.which(self._smi.name)) and self._gpu_reset.is_persistent(uuid)

    def set_persistent(self, uuid: str, is_on: bool) -> None:
        self._gpu_reset.set_persistent(uuid, is_on)

    def read_mig(self, uuid: str) -> Mig:
        return self._nvml.read_mig(uuid)

    def set_mig_mode(self, uuid: str, enabled: bool) -> None:
        self._nvml.set_mig_mode(uuid, enabled)

    def create_mig_instance(self, uuid: str, profile: str, start: int) -> None:
        self._nvml.create_mig_instance(uuid, profile, start)

    def destroy_mig_instance(self, uuid: str, gpu_instance_id: int) -> None:
        self._nvml.destroy_mig_instance(uuid, gpu_instance_id)

    def start_mps(self, uuids: Sequence[str], folder: Path) -> Path:
        return self._mps.start(uuids, folder)

    def terminate_mps_client(self, folder: Path, pid: int) -> None:
        self._mps.terminate_client(folder, pid)

    def stop_mps(self, folder: Path) -> None:
        self._mps.stop(folder)

    def set_time_slice(self, uuid: str, level: int) -> None:
        run = self._smi.run("compute-policy", "-i", uuid, "--set-timeslice", str(level))
        if run.status != 0:
            raise BackendError(run.complaint())

    def allocate_memory(self, uuid: str, size_mib: int) -> str:
        return self._memory.allocate(uuid, size_mib)

    def free_memory(self, handle: str) -> None:
        self._memory.free(handle)

    def close(self) -> None:
        self._memory.close()
        super().close()

    def _minor_number(self, device: DeviceFacts) -> int | None:
        minor = self._nvml.minor_numbers.get(device.uuid)
        return self._proc.minor_number(device.pci_address) if minor is None else minor

    def _with_sharing(self, facts: DeviceFacts) -> DeviceFacts:
        """A mode needs its tool on the host, as well as a card that can do it."""
        mps = facts.supports_mps and bool(shutil.which(mps_control.PROGRAM))
        preempts = facts.architecture not in ("", *_BEFORE_PASCAL)
        return replace(
            facts,
            supports_mps=mps,
            mps_client_limit=(16 if facts.architecture in _BEFORE_VOLTA else 48) if mps else None,
            supports_time_slicing=preempts and self._privileged and bool(shutil.which(self._smi.name)),
            runtimes=_runtimes(facts),
            supports_swapping=self._privileged and driver_can_checkpoint(),
        )


def _runtimes(facts: DeviceFacts) -> tuple[str, ...]:
    runtimes = [f"cuda:{facts.cuda_version}" if re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}", facts.cuda_version) else "cuda"]
    series = facts.driver_version.partition(".")[0]
    if series.isdecimal() and driver_files.find_library(Path("/"), "libnvidia-opencl", facts.driver_version):
        runtimes.append("opencl:3.0" if int(series) >= _FIRST_OPENCL_3_DRIVER else "opencl:1.2")
    return tuple(runtimes)
