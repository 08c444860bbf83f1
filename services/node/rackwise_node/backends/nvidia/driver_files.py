"""The device nodes and driver files that a container needs to use NVIDIA cards, so that its image carries none."""

import os
import platform
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from rackwise_node.backends.handover import DeviceNode, Handover, Mount, Needs, host_node
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.nvidia.installation import installed_root

# The names that programs load them by. On the host, each file but one ends in the driver's version instead.
_UNVERSIONED = "libnvidia-nvvm70.so.4"
_LIBRARIES = (
    "libcuda.so",
    "libcuda.so.1",
    "libcudadebugger.so.1",
    "libnvcuvid.so.1",
    "libnvidia-allocator.so.1",
    "libnvidia-cfg.so.1",
    "libnvidia-compiler.so.{version}",
    "libnvidia-encode.so.1",
    "libnvidia-gpucomp.so.{version}",
    "libnvidia-ml.so.1",
    "libnvidia-nvvm.so.4",
    _UNVERSIONED,
    "libnvidia-opencl.so.1",
    "libnvidia-opticalflow.so.1",
    "libnvidia-pkcs11-openssl3.so.{version}",
    "libnvidia-pkcs11.so.{version}",
    "libnvidia-ptxjitcompiler.so.1",
    "libnvidia-tileiras.so.{version}",
)
_MULTIARCH = f"usr/lib/{platform.machine()}-linux-gnu"
_HOST_FOLDERS = (_MULTIARCH, f"{_MULTIARCH}/nvidia/current", "usr/lib64", "usr/local/nvidia/lib64", "usr/lib")
# Debian's and Red Hat's loaders search these unasked, even where the image's cache of libraries does not list them.
IMAGE_FOLDERS = (f"/{_MULTIARCH}", "/usr/lib64")
# CUDA's forward compatibility is for data-centre cards, and on these it fails with error 804.
_DESKTOP_CARD = re.compile(r"\b(GeForce|TITAN|Quadro|RTX|T[0-9]{3,4})\b(?!.*Server)")
_OTHER_FILES = {
    "/usr/bin/nvidia-smi": ("usr/bin/nvidia-smi", "usr/local/nvidia/bin/nvidia-smi"),
    "/etc/OpenCL/vendors/nvidia.icd": ("etc/OpenCL/vendors/nvidia.icd",),
}


def container_needs(handover: Handover, minors: Mapping[str, int]) -> Needs:
    root = installed_root(handover.root)
    nodes = [host_node(root, path) for path in ("/dev/nvidiactl", "/dev/nvidia-uvm")]
    nodes += [host_node(root, f"/dev/nvidia{minors[share.device.uuid]}") for share in handover.shares]
    for node in nodes:
        if not Path(node.host_path).exists():
            raise BackendError(f"{node.host_path} does not exist: run `nvidia-modprobe -u -c 0` at boot")
    if (root / "dev/nvidia-uvm-tools").exists():
        nodes.append(host_node(root, "/dev/nvidia-uvm-tools"))
    for share in handover.shares:
        if share.gpu_instance_id is not None:
            nodes += mig_nodes(root, minors[share.device.uuid], share.gpu_instance_id)
    version = handover.shares[0].device.driver_version
    series = version.partition(".")[0]
    is_fixed = not series.isdecimal() or any(_DESKTOP_CARD.search(share.device.model) for share in handover.shares)
    mounts = [*_libraries(root, version, 0 if is_fixed else int(series)), *_other_files(root)]
    return Needs({}, (*nodes, *_imex_channel(root)), tuple(mounts))


def find_library(root: Path, name: str, version: str) -> Path | None:
    """The file that goes with that driver, by any of the library's names."""
    file = name if name == _UNVERSIONED else f"{name.partition('.')[0]}.so.{version}"
    paths = (folder / file for folder in _library_folders(installed_root(root)))
    return next(filter(Path.is_file, paths), None)


def mig_nodes(root: Path, minor: int, gpu_instance_id: int) -> list[DeviceNode]:
    """The GPU instance's capability, and its compute instance's."""
    instance = root / f"proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{gpu_instance_id}"
    if not (compute := sorted(instance.glob("ci*/access"))):
        raise BackendError(f"{instance} shows no compute instance")
    # The driver makes these nodes only on demand, so the engine is given their numbers.
    major = _number(root / "proc/devices", r"(\d+) nvidia-caps$")
    minors = [_number(access, r"DeviceFileMinor: (\d+)") for access in (instance / "access", *compute)]
    paths = {number: f"/dev/nvidia-caps/nvidia-cap{number}" for number in minors}
    return [DeviceNode(path, host_node(root, path).host_path, (major, number)) for number, path in paths.items()]


def _imex_channel(root: Path) -> list[DeviceNode]:
    """The one that the driver would pick for any user of the host: the lowest that is open to all."""
    channels = (root / "dev/nvidia-caps-imex-channels").glob("channel[0-9]*")
    names = sorted((each.name for each in channels if each.stat().st_mode & stat.S_IROTH), key=lambda n: (len(n), n))
    return [host_node(root, f"/dev/nvidia-caps-imex-channels/{name}") for name in names[:1]]


def _number(path: Path, pattern: str) -> int:
    try:
        if found := re.search(pattern, path.read_text(), re.MULTILINE):
            return int(found[1])
    except OSError as error:
        raise BackendError(f"cannot read {path}: {error.strerror}") from None
    raise BackendError(f"{path} does not give the number of a MIG device node")


def _library_folders(root: Path) -> list[Path]:
    own = [each.lstrip("/") for each in os.environ.get("LD_LIBRARY_PATH", "").split(":") if each.startswith("/")]
    return [root / folder for folder in (*_HOST_FOLDERS, *own)]


def _libraries(root: Path, version: str, series: int) -> Iterator[Mount]:
    for name in _LIBRARIES:
        if found := find_library(root, name, version):
            for folder in IMAGE_FOLDERS:
                yield Mount(f"{folder}/{name.format(version=version)}", str(found), driver_series=series)
        elif name == "libcuda.so.1":
            raise BackendError(
                f"libcuda.so.{version}, which goes with the loaded driver, is in no library folder of the host"
            )


def _other_files(root: Path) -> Iterator[Mount]:
    for path, places in _OTHER_FILES.items():
        if found := next((root / place for place in places if (root / place).is_file()), None):
            yield Mount(path, str(found))
