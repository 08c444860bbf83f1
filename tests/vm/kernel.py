"""Debian's kernel, unpacked into the checkout and never installed, and a first file system to boot it with."""

import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.programs import require_program

CHECKOUT = Path(__file__).parents[2]
_FOLDER = CHECKOUT / ".tools/kernel"
_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")


def fetch_kernel():
    """Returns its image. Only the first call downloads it."""
    if not _FOLDER.exists():
        for program in ("apt-cache", "apt-get", "dpkg-deb"):
            require_program(program)
        depends = subprocess.run(["apt-cache", "depends", "linux-image-amd64"], capture_output=True, text=True).stdout
        if not (package := re.search(r"Depends: (linux-image-\S+)", depends)):
            pytest.skip("needs Debian's package linux-image-amd64, which apt does not know: run `apt-get update`")
        _FOLDER.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_FOLDER.parent) as draft:
            subprocess.run(["apt-get", "download", "--quiet", package[1]], cwd=draft, check=True)
            subprocess.run(["dpkg-deb", "-x", next(Path(draft).glob("*.deb")), "kernel"], cwd=draft, check=True)
            Path(draft, "kernel").rename(_FOLDER)
    return next(_FOLDER.glob("boot/vmlinuz-*"))


def write_initramfs(path, script):
    """Its first process loads the modules that reach the host's folders, and then runs the script with busybox."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        shutil.copy(require_program("busybox"), root)
        lines = ["#!/busybox sh", "set -e", "/busybox mkdir -p /bin", "/busybox --install -s /bin"]
        for name, code in _with_dependencies(_MODULES).items():
            (root / f"{name}.ko").write_bytes(code)
            lines.append(f"insmod /{name}.ko")
        (root / "init").write_text("\n".join([*lines, script]))
        (root / "init").chmod(0o755)
        names = "\n".join(each.name for each in root.iterdir()).encode()
        archive = subprocess.run(["busybox", "cpio", "-o", "-H", "newc"], input=names, cwd=root, capture_output=True)
        archive.check_returncode()
        path.write_bytes(archive.stdout)


def module_code(name):
    """Of a module that needs no other."""
    (code,) = _with_dependencies([name]).values()
    return code


def _with_dependencies(names):
    """Their code by name, in an order that they can be loaded in. One that has no file is built in."""
    files = {each.name.partition(".")[0].replace("-", "_"): each for each in _FOLDER.rglob("*.ko*")}
    ordered = {}

    def add(name):
        if name in files and name not in ordered:
            code = (
                lzma.decompress(files[name].read_bytes()) if files[name].suffix == ".xz" else files[name].read_bytes()
            )
            for needed in re.search(rb"\0depends=([^\0]*)", code)[1].decode().split(","):
                add(needed.replace("-", "_"))
            ordered[name] = code

    for name in names:
        add(name)
    return ordered
