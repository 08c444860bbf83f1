"""Device nodes as the kernel knows them, by number. A number needs no file, and holds for every file that has it."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class DeviceNumber:
    """One device node, or all of a driver's."""

    major: int
    minor: int | None = None  # None stands for every minor.
    block: bool = False


Numbers = frozenset[DeviceNumber]


def of_files(paths: Iterable[Path]) -> Numbers:
    """Passes over what is absent, or is no device node."""
    numbers = set()
    for path in paths:
        with suppress(OSError):
            found = path.stat()
            if stat.S_ISCHR(found.st_mode) or stat.S_ISBLK(found.st_mode):
                numbers.add(DeviceNumber(os.major(found.st_rdev), os.minor(found.st_rdev), stat.S_ISBLK(found.st_mode)))
    return frozenset(numbers)


def matching(root: Path, patterns: Iterable[str]) -> Numbers:
    """The patterns are absolute, as on the host whose files are below `root`."""
    return of_files(path for pattern in patterns for path in root.glob(pattern.lstrip("/")))


def of_drivers(root: Path, *names: str) -> Numbers:
    """All the character devices of those drivers that are loaded, whose majors the kernel picks at each boot."""
    try:
        characters = (root / "proc/devices").read_text().partition("Block devices")[0]
    except OSError:
        return frozenset()
    listed = re.findall(r"(?m)^ *(\d+) (\S+)$", characters)
    return frozenset(DeviceNumber(int(major)) for major, name in listed if name in names)


def of_pci_device(root: Path, address: str) -> Numbers:
    """The nodes that the kernel's own subsystems make for a card: DRM, accel, and VFIO while it is bound to that."""
    if not address:
        return frozenset()
    device = root / "sys/bus/pci/devices" / address
    files = [each for subsystem in ("drm", "accel", "vfio-dev") for each in device.glob(f"{subsystem}/*/dev")]
    with suppress(OSError):
        files.append(root / "sys/class/vfio" / (device / "iommu_group").readlink().name / "dev")
    return in_sysfs(files)


def in_sysfs(files: Iterable[Path]) -> Numbers:
    """From the `dev` files of character devices. Passes over what is absent."""
    numbers = set()
    for each in files:
        with suppress(OSError, ValueError):
            major, minor = each.read_text().split(":")
            numbers.add(DeviceNumber(int(major), int(minor)))
    return frozenset(numbers)
