"""Resets a GPU, and turns its persistence mode off and on. NVML has no call for a reset, so these use nvidia-smi."""

from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.tool import Tool

_RESET_SECONDS = 180.0


class GpuReset:
    def __init__(self) -> None:
        self._smi, self._slow_smi = Tool("nvidia-smi"), Tool("nvidia-smi", timeout_seconds=_RESET_SECONDS)

    def is_persistent(self, uuid: str) -> bool:
        """A card too broken to say counts as not."""
        return self._smi.run("-i", uuid, "--query-gpu=persistence_mode", "--format=csv,noheader").said("Enabled")

    def set_persistent(self, uuid: str, is_on: bool) -> None:
        if (run := self._smi.run("-i", uuid, "-pm", str(int(is_on)))).status:
            raise BackendError(run.complaint())

    def reset(self, uuid: str) -> None:
        """The driver refuses while anything has the card open, as nvidia-persistenced does."""
        if was_persistent := self.is_persistent(uuid):
            self.set_persistent(uuid, False)
        try:
            if (run := self._slow_smi.run("-i", uuid, "--gpu-reset")).status:
                raise BackendError(run.complaint())
        finally:
            if was_persistent:
                self.set_persistent(uuid, True)
