"""The interface between the node service and one vendor's hardware.

Every method may block, or hang in a driver, so the node service calls them from worker threads.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from pathlib import Path

from rackwise_node.backends.facts import DeviceFacts, GpuProcess, Mig, Sample
from rackwise_node.backends.handover import Handover, HostNodes, Needs, Share
from rackwise_node.cgroups.device_numbers import of_pci_device


class BackendError(Exception):
    """The hardware or its tool failed. The message names the cause."""


class DeviceLostError(BackendError):
    """The driver can no longer reach the device."""


class UnsupportedError(BackendError):
    """This backend cannot do that operation. Callers see UNIMPLEMENTED."""


class UnreachableError(BackendError):
    """A plugin is not running. That says nothing about its devices, so the call is worth making again."""


class HostNotReadyError(UnreachableError):
    """No card of this vendor can work until something on the host is put right."""


class StillServingError(BackendError):
    """An MPS daemon has clients, and was left running."""


class ResetNeededError(BackendError):
    """The MIG mode cannot change without a reset of the GPU."""


class CheckStatus(IntEnum):
    """How a check's program exits. Any other status is a failure too."""

    PASSED = 0
    FAILED = 1
    HOST_NOT_READY = 75  # EX_TEMPFAIL.
    NOT_RUN = 77  # As for a test that Automake skips.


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
    self_test: Sequence[str] = ()  # A program that tests the device whose id is added, or without one the host.
    resets_hardware = False
    without_readings = ""  # If set, a card that it cannot read at all has unknown health, for this reason.
    resets_by_scrubbing = False  # Its reset is only a scrub of the memory, which an operator can turn off.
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

    def supports(self, device: DeviceFacts, runtime: str) -> bool:
        from rackwise.facts.runtimes import supports  # Here, since the SDK's import would slow each scrub's start.

        return supports(device.runtimes, runtime)

    def allocate(self, handover: Handover) -> None:  # noqa: B027 - the scheduler's booking is all that most need
        """Set the devices aside for a job. May be called again for the same job."""

    def prepare(self, handover: Handover) -> Needs:
        """Make the devices ready, and say what the job needs. May be called again while the job runs."""
        if handover.for_container:
            raise UnsupportedError(f"the {self.vendor} backend cannot give its devices to a container")
        return Needs()

    def host_nodes(self, share: Share, root: Path) -> HostNodes:
        """The nodes that a job's control group opens to a holder of this device, and shuts to all others.

        It is asked about every device whenever any job is prepared, so it must not wait for the hardware.
        """
        return HostNodes(of_pci_device(root, share.device.pci_address))

    def reset(self, allocation_id: str, uuid: str) -> None:
        """Remove what a job that held the whole device left on it. Its processes have gone."""
        raise UnsupportedError(f"the {self.vendor} backend cannot scrub a device")

    def release(self, allocation_id: str, uuid: str) -> None:  # noqa: B027
        """Undo `allocate`, after the reset."""

    def reset_hardware(self, uuid: str) -> None:
        """Reset a faulty device itself. It is called after `close`."""
        raise UnsupportedError(f"the {self.vendor} backend cannot reset a device")

    def is_persistent(self, uuid: str) -> bool:
        """Whether the driver, or its daemon, keeps the device open while nothing uses it."""
        return False

    def set_persistent(self, uuid: str, is_on: bool) -> None:
        raise UnsupportedError(f"the {self.vendor} backend has no persistence mode")

    def set_power_limit(self, uuid: str, watts: int) -> None:
        raise UnsupportedError(f"the {self.vendor} backend cannot set a power limit")

    def read_mig(self, uuid: str) -> Mig:
        raise UnsupportedError(f"the {self.vendor} backend cannot manage MIG")

    def set_mig_mode(self, uuid: str, enabled: bool) -> None:
        """After a failure the mode is as it was, and no change is left pending."""
        raise UnsupportedError(f"the {self.vendor} backend cannot manage MIG")

    def create_mig_instance(self, uuid: str, profile: str, start: int) -> None:
        """Make a GPU instance at that position, with one compute instance that fills it."""
        raise UnsupportedError(f"the {self.vendor} backend cannot manage MIG")

    def destroy_mig_instance(self, uuid: str, gpu_instance_id: int) -> None:
        raise UnsupportedError(f"the {self.vendor} backend cannot manage MIG")

    def start_mps(self, uuids: Sequence[str], folder: Path) -> Path | None:
        """See that an MPS daemon serves these cards from `folder`. Returns its pipe folder, if it has one.

        If `folder` has a link named `shm`, the daemon must see what that leads to as /dev/shm.
        """
        raise UnsupportedError(f"the {self.vendor} backend cannot run MPS")

    def terminate_mps_client(self, folder: Path, pid: int) -> None:
        """End a client's work on the card, so that killing it does not harm the other clients."""
        raise UnsupportedError(f"the {self.vendor} backend cannot run MPS")

    def stop_mps(self, folder: Path) -> None:
        raise UnsupportedError(f"the {self.vendor} backend cannot run MPS")

    def set_time_slice(self, uuid: str, level: int) -> None:
        """0 is the driver's default; 1 to 3 are short, medium and long."""
        raise UnsupportedError(f"the {self.vendor} backend cannot set a time slice")

    def is_exclusive(self, uuid: str) -> bool:
        """Whether the device's compute mode lets only one process use it."""
        return False

    def set_exclusive(self, uuid: str, is_on: bool) -> None:
        raise UnsupportedError(f"the {self.vendor} backend cannot set a compute mode")

    def allocate_memory(self, uuid: str, size_mib: int) -> str:
        """Take device memory, check that it holds what is written to it, and return an opaque handle."""
        raise UnsupportedError(f"the {self.vendor} backend cannot allocate device memory")

    def free_memory(self, handle: str) -> None:
        raise UnsupportedError(f"the {self.vendor} backend cannot free device memory")

    def close(self) -> None:  # noqa: B027 - most backends hold nothing
        """Let go of the driver, and of any memory still allocated."""
