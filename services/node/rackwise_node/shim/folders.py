"""The folder of each share that has the shim: copies of its libraries, links to the driver's own, and its files."""

import hashlib
import os
import platform
import secrets
import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from rackwise.launchers import SHIM_VARIABLE
from rackwise_node.backends.handover import Mount, Needs
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.nvidia.driver_files import IMAGE_FOLDERS, find_library
from rackwise_node.shim.share_files import ShareFiles

BUILT = Path(__file__).with_name("lib") / platform.machine()
REAL_NAMES = {"libcuda.so.1": "librackwise-cuda.so", "libnvidia-ml.so.1": "librackwise-nvml.so"}
"""For each of the shim's libraries, the name under which it loads the driver's."""

_IN_CONTAINER = "/.rackwise-shim"
_OTHER_NAMES = {"libcuda.so": "libcuda.so.1", "libnvidia-ml.so": "libnvidia-ml.so.1"}


def default_folder(state: Path) -> Path:
    """Not in /run, from which many hosts let no library be loaded. Nor in root's state folder, which is closed."""
    own_name = hashlib.sha256(bytes(state.resolve())).hexdigest()[:12]
    return state / "shim" if os.geteuid() else Path("/var/cache/rackwise/shim", own_name)


@cache
def build_digest() -> str:
    try:
        return hashlib.sha256(b"".join((BUILT / name).read_bytes() for name in REAL_NAMES)).hexdigest()[:16]
    except OSError:
        return ""


def drivers_libraries(root: Path, version: str) -> dict[str, Path]:
    """Raises unless the shim could be used with that driver."""
    if not build_digest():
        raise BackendError(f"this installation has no shim for {platform.machine()}: in a checkout, run `make shim`")
    found = {}
    for name in REAL_NAMES:
        if (path := find_library(root, name, version)) is None:
            raise BackendError(f"the {name} of driver {version} is in no library folder of the host")
        found[name] = path
    return found


class ShimFolders:
    """Makes and removes the folders. Any user may write a ledger, so its folder has a name that only its job knows."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()

    def find(self, name: str) -> ShareFiles | None:
        return next(map(ShareFiles, (self._root / name).glob("*")), None) if name else None

    def make(self, name: str, drivers: Mapping[str, Path], *, for_host: bool) -> ShareFiles:
        """Libraries that are there stay, since processes may have loaded them. Containers get them through mounts."""
        for missing in [each for each in (self._root, *self._root.parents) if not each.exists()][::-1]:
            missing.mkdir(exist_ok=True)
            missing.chmod(0o755)
        (outer := self._root / name).mkdir(0o700, exist_ok=True)
        if for_host:
            outer.chmod(0o711)
        files = self.find(name) or ShareFiles(outer / secrets.token_hex(16))
        files.folder.mkdir(exist_ok=True)
        files.folder.chmod(0o755)
        for library in REAL_NAMES:
            if not (copy := files.folder / library).exists():
                shutil.copyfile(BUILT / library, draft := files.folder / "draft")
                draft.chmod(0o755)
                draft.replace(copy)
        links = {REAL_NAMES[library]: str(path) for library, path in drivers.items()}
        for link, target in {**links, **_OTHER_NAMES}.items():
            (draft := files.folder / "link").unlink(missing_ok=True)
            draft.symlink_to(target)
            draft.replace(files.folder / link)
        return files

    def remove(self, name: str) -> None:
        shutil.rmtree(self._root / name, ignore_errors=True)


def host_needs(files: ShareFiles) -> Needs:
    return Needs({SHIM_VARIABLE: str(files.folder)})


def container_needs(files: ShareFiles, drivers: Mapping[str, Path]) -> Needs:
    """The shim takes the driver's place, so that no variable is needed, and none can be lost."""
    places = {name: name for name in REAL_NAMES} | {"libcuda.so": "libcuda.so.1"}
    mounts = [
        *(Mount(f"{each}/{name}", str(files.folder / own)) for name, own in places.items() for each in IMAGE_FOLDERS),
        *(Mount(f"{_IN_CONTAINER}/{REAL_NAMES[name]}", str(path)) for name, path in drivers.items()),
        Mount(f"{_IN_CONTAINER}/terms", str(files.terms)),
        Mount(f"{_IN_CONTAINER}/ledger", str(files.ledger), writable=True),
    ]
    return Needs(mounts=tuple(mounts))
