"""What a backend is told when its devices go to a job, and what it answers that the job needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.cgroups.device_numbers import Numbers


@dataclass(frozen=True, slots=True)
class Share:
    device: DeviceFacts
    runtime: str = ""  # What the job asked to run on it; empty for a plain GPU request.
    gpu_instance_id: int | None = None  # Its MIG instance.


@dataclass(frozen=True, slots=True)
class Handover:
    allocation_id: str
    shares: tuple[Share, ...]
    for_container: bool = False  # A process on the host has its device nodes and libraries already.
    root: Path = Path("/")  # Where the host's /dev, /proc, /sys and driver files are.


@dataclass(frozen=True, slots=True)
class DeviceNode:
    path: str  # In the container.
    host_path: str
    numbers: tuple[int, int] | None = None  # Major and minor, for a character device that the host has no node for.


@dataclass(frozen=True, slots=True)
class Mount:
    path: str  # In the container.
    host_path: str
    writable: bool = False
    driver_series: int = 0  # If set, an image's own copy of this library is preferred when it is of a later series.


@dataclass(frozen=True, slots=True)
class Needs:
    environment: Mapping[str, str] = field(default_factory=dict)
    device_nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[Mount, ...] = ()


@dataclass(frozen=True, slots=True)
class HostNodes:
    """The device nodes through which a process on the host uses one device, or one MIG instance."""

    own: Numbers = frozenset()  # Only its holders may open these.
    shared: Numbers = frozenset()  # Its runtime needs these too, and they reach no device by themselves.


def together(parts: Iterable[Needs]) -> Needs:
    """Where two set one variable or path, the later wins."""
    parts = list(parts)
    return Needs(
        {name: value for part in parts for name, value in part.environment.items()},
        tuple({node.path: node for part in parts for node in part.device_nodes}.values()),
        tuple({mount.path: mount for part in parts for mount in part.mounts}.values()),
    )


def host_node(root: Path, path: str) -> DeviceNode:
    return DeviceNode(path, str(root / path.lstrip("/")))
