"""The device nodes through which a process on the host uses an NVIDIA card. The driver makes their files on demand."""

import logging
from pathlib import Path

from rackwise_node.backends.handover import HostNodes, Share
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.nvidia.driver_files import mig_nodes
from rackwise_node.backends.tool import Tool, ToolMissingError
from rackwise_node.cgroups import device_numbers
from rackwise_node.cgroups.device_numbers import DeviceNumber, Numbers

log = logging.getLogger(__name__)

# From the driver's nv-chardev-numbers.h.
_MAJOR = 195
_CONTROL = frozenset({DeviceNumber(_MAJOR, 255), DeviceNumber(_MAJOR, 254)})  # nvidiactl and nvidia-modeset.
_UVM = "nvidia-uvm"
# GPUDirect Storage, GDRCopy, and the channels by which NVLink spans hosts, which their files' modes give to users.
_OTHER_DRIVERS = ("nvidia-fs", "gdrdrv", "nvidia-caps-imex-channels")


def host_nodes(share: Share, minor: int | None, root: Path) -> HostNodes:
    """Without a minor the card has no node of its own, as under WSL, where one node serves all cards."""
    own = set() if minor is None else {DeviceNumber(_MAJOR, minor)}
    if share.gpu_instance_id is None:
        own |= device_numbers.of_pci_device(root, share.device.pci_address)  # For EGL and Vulkan.
    elif minor is not None:
        own |= {DeviceNumber(*node.numbers) for node in mig_nodes(root, minor, share.gpu_instance_id) if node.numbers}
    others = device_numbers.of_drivers(root, *_OTHER_DRIVERS) | device_numbers.matching(root, ["/dev/dxg"])
    return HostNodes(frozenset(own), _CONTROL | _uvm(root) | others)


def load_uvm(root: Path) -> None:
    """CUDA would load it at its first use, and by then the job's filter would lack its major."""
    if _uvm(root):
        return
    try:
        if (run := Tool("nvidia-modprobe").run("-u", "-c", "0")).status:
            raise BackendError(run.complaint())
    except BackendError as error:
        level = logging.DEBUG if isinstance(error, ToolMissingError) else logging.WARNING
        log.log(level, "nvidia-uvm is not loaded, so a confined job cannot use CUDA", extra={"cause": str(error)})


def _uvm(root: Path) -> Numbers:
    return device_numbers.of_drivers(root, _UVM) or device_numbers.matching(root, [f"/dev/{_UVM}*"])
