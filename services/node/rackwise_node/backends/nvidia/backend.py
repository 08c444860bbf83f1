"""The NVIDIA backend: three sources of facts, and the CUDA driver for device memory."""

from pathlib import Path

from rackwise_node.backends.nvidia.cuda_memory import CudaMemory
from rackwise_node.backends.nvidia.nvml_source import DEVICE_TIMEOUT_SECONDS, NvmlSource
from rackwise_node.backends.nvidia.proc_source import PROC_DRIVER, ProcSource
from rackwise_node.backends.nvidia.smi_source import SmiSource
from rackwise_node.backends.source_chain import SourceChain


class NvidiaBackend(SourceChain):
    vendor = "nvidia"
    sets_power_limits = True

    def __init__(
        self, *, proc_driver: Path = PROC_DRIVER, device_timeout_seconds: float = DEVICE_TIMEOUT_SECONDS
    ) -> None:
        super().__init__([NvmlSource(device_timeout_seconds), SmiSource(), ProcSource(proc_driver)])
        self._memory = CudaMemory()

    def allocate_memory(self, uuid: str, size_mib: int) -> str:
        return self._memory.allocate(uuid, size_mib)

    def free_memory(self, handle: str) -> None:
        self._memory.free(handle)

    def close(self) -> None:
        self._memory.close()
        super().close()
