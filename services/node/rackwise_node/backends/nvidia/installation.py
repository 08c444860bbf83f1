"""Where on a host NVIDIA's driver is installed."""

from pathlib import Path

# The GPU Operator's driver container mounts its whole file system here, with /dev and /proc but without /sys.
_CONTAINERS_ROOT = "run/nvidia/driver"


def installed_root(root: Path) -> Path:
    """The folder that has the driver's libraries and device nodes. That container comes and goes, so ask each time."""
    mounted = root / _CONTAINERS_ROOT
    return mounted if (mounted / "usr/bin/nvidia-smi").exists() else root
