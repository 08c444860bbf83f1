"""The pure rule for which device nodes a job may open. It is an allow list, so an unknown device stays shut."""

from dataclasses import dataclass

from rackwise_node.cgroups.device_numbers import DeviceNumber, Numbers

# The numbers that the kernel fixes, from its Documentation/admin-guide/devices.txt.
ORDINARY: Numbers = frozenset(
    {
        *(DeviceNumber(1, minor) for minor in (3, 5, 7, 8, 9, 11)),  # null, zero, full, random, urandom and kmsg.
        *map(DeviceNumber, (4, 5, 166, 188, 204)),  # Consoles, tty and ptmx, and serial ports.
        *map(DeviceNumber, range(136, 144)),  # Pseudo-terminals.
        *map(DeviceNumber, (13, 14, 81, 116)),  # Input, sound and cameras.
        # hwrng, VFIO's container, tun, fuse, kvm, loop-control, vhost-net and vhost-vsock.
        *(DeviceNumber(10, minor) for minor in (183, 196, 200, 229, 232, 237, 238, 241)),
    }
)
# Those whose numbers differ from host to host. The fabric's management nodes are left out, as they are for containers.
ORDINARY_PATHS = (
    "/dev/infiniband/uverbs*",
    "/dev/infiniband/rdma_cm",
    "/dev/hfi1_[0-9]*",
    "/dev/cxi[0-9]*",
    "/dev/knem",
    "/dev/xpmem",
    "/dev/media[0-9]*",
    "/dev/iommu",
    "/dev/vsock",
    "/dev/sev-guest",
    "/dev/tdx_guest",
)


@dataclass(frozen=True, slots=True)
class DeviceRule:
    """Allows or refuses the nodes with one number. Of a list of rules, the first that matches decides."""

    number: DeviceNumber
    allows: bool


def rules_for(*, granted: Numbers, withheld: Numbers, shared: Numbers) -> list[DeviceRule]:
    """`withheld` are the nodes of the host's devices, and `shared` are for this job as the ordinary ones are.

    Where no rule matches, a block device is allowed, since its file's mode guards it, and any other is refused.
    """
    common = ORDINARY | shared
    majors = {number.major for number in common if not number.block}
    # The others are refused anyway, and leaving them out keeps the list short on a host with many devices.
    exceptions = {number for number in withheld - granted if number.block or number.major in majors}
    return [
        DeviceRule(number, allows)
        for numbers, allows in ((granted, True), (exceptions, False), (common, True))
        for number in sorted(numbers, key=_order)
    ]


def _order(number: DeviceNumber) -> tuple[bool, int, int]:
    return number.block, number.major, -1 if number.minor is None else number.minor
