"""What a tenant is shown of the hardware: what it is and whether it works, and nothing of how it is being used.

The fields are listed, so that a new one stays hidden until someone decides otherwise.
"""

from rackwise.patches import only_fields
from rackwise.runtime.access.callers import caller_tenant
from rackwise.v1.device_pb2 import Device
from rackwise.v1.inventory_pb2 import Node

_NODE = ("name", "cpu_milli", "host_memory_mib", "simulated", "labels", "state", "observe_only")
_DEVICE = (
    *("uuid", "node", "kind", "vendor", "model", "architecture", "simulated", "health", "state"),
    *("memory_mib", "grantable_memory_mib", "compute_units", "numa_node", "links"),
    *("driver_version", "cuda_version", "runtimes", "supports_mps", "supports_time_slicing", "supports_swapping"),
    "supports_spill",
)


def shown_node(node: Node) -> Node:
    if not caller_tenant():
        return node
    shown = only_fields(node, _NODE)
    shown.devices.extend(map(shown_device, node.devices))
    return shown


def shown_device(device: Device) -> Device:
    if not caller_tenant():
        return device
    shown = only_fields(device, _DEVICE)
    if device.HasField("mig"):
        shown.mig.profiles.extend(device.mig.profiles)
    return shown
