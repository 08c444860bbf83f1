"""The interface between the node service and one vendor's hardware.

Every method may block, or hang in a driver, so the node service calls them from worker threads.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto

from rackwise_node.backends.facts import DeviceFacts, GpuProcess, Sample


class BackendError(Exception):
    """The hardware or its tool failed. The message names the cause."""


class DeviceLostError(BackendError):
    """The driver can no longer reach the device."""


class UnsupportedError(BackendError):
    """This backend cannot do that operation. Callers see UNIMPLEMENTED."""


class Outcome(Enum):
    FOUND = auto()
    NO_DEVICES = auto()  # The toolchain works, and sees none.
    NO_TOOLCHAIN = auto()  # No library, tool or driver of this vendor is installed.
    FAILED = auto()  # One is installed, and gave an error, rubbish or no answer.


@dataclass(frozen=True, slots=True)
class Probe:
    """The answer to "which devices of this vendor does this host have?"."""

    vendor: str
    outcome: Outcome
    devices: tuple[DeviceFacts, ...] = ()
    source: str = ""  # What answered, such as "NVML".
    detail: str = ""  # Why nothing was found, or why a better source was passed over.


class Backend(ABC):
    vendor: str
    sets_power_limits = False
    may_block = True  # False spares the threads, for a backend that touches no hardware.

    @abstractmethod
    def probe(self) -> Probe:
        """List the devices. Never raises: a failure is an outcome. May be called again at any time."""

    def sample(self, uuid: str) -> Sample:
        """Read a device that the last probe found."""
        raise UnsupportedError(f"the {self.vendor} backend cannot take readings")

    def processes(self, uuid: str) -> tuple[GpuProcess, ...]:
        """The compute processes on a device, right now."""
        raise UnsupportedError(f"the {self.vendor} backend cannot list a device's processes")

    def set_power_limit(self, uuid: str, watts: int) -> None:
        raise UnsupportedError(f"the {self.vendor} backend cannot set a power limit")

    def allocate_memory(self, uuid: str, size_mib: int) -> str:
        """Take device memory, check that it holds what is written to it, and return an opaque handle."""
        raise UnsupportedError(f"the {self.vendor} backend cannot allocate device memory")

    def free_memory(self, handle: str) -> None:
        raise UnsupportedError(f"the {self.vendor} backend cannot free device memory")

    def close(self) -> None:  # noqa: B027 - most backends hold nothing
        """Let go of the driver, and of any memory still allocated."""
