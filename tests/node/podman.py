"""A real podman with storage of its own, and images made of busybox alone, which need no network."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.programs import require_program

# They suit build machines, which may be containers themselves.
CONTAINER_OPTIONS = ["--network=none", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]


class Podman:
    def __init__(self):
        self._storage = tempfile.TemporaryDirectory(prefix="podman-")  # It refuses a long path.
        self.folder = Path(self._storage.name)
        self.command = [
            shutil.which("podman") or "podman",
            *(f"--{name}={self.folder / name}" for name in ("root", "runroot", "tmpdir")),
            *("--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=file"),
            f"--runtime={shutil.which('runc') or 'runc'}",
        ]
        self._images = {}

    def require(self):
        for program in ("podman", "runc", "busybox"):
            require_program(program)
        if os.geteuid():
            pytest.skip("needs root, to write CDI specs and make device nodes")
        return self

    def run(self, *arguments, check=True):
        result = subprocess.run([*self.command, *map(str, arguments)], capture_output=True, text=True, timeout=120)
        assert not (check and result.returncode), result.stderr
        return result

    def root_folder(self):
        if not (programs := self.folder / "busybox/bin").exists():
            programs.mkdir(parents=True)
            shutil.copy(shutil.which("busybox"), programs)
            for name in ("sh", "cat", "env", "id", "ls", "sleep", "stat", "touch"):
                (programs / name).symlink_to("busybox")
        return programs.parent

    def image(self, runtime_label):
        if runtime_label not in self._images:
            with tarfile.open(self.folder / "image.tar", "w") as archive:
                archive.add(self.root_folder(), arcname=".")
            name = self._images[runtime_label] = f"localhost/busybox-{len(self._images)}"
            self.run("import", "--quiet", f'--change=LABEL runtime="{runtime_label}"', self.folder / "image.tar", name)
        return self._images[runtime_label]

    def remove_containers(self):
        self.run("rm", "--all", "--force", "--time=0")

    def close(self):
        self._storage.cleanup()
