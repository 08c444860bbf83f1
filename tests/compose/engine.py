"""Podman's Docker API for a real `docker-compose`, with images that are built here and come from no registry.

The engine has its own network, mounts and processes. So its bridges, firewall rules and published ports are not the
host's, its containers reach nothing outside, and they all end with it.
"""

import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.compose.project import IMAGE, ROOT, instruction, resolved
from tests.processes import clean_environment, eventually
from tests.programs import require_program

_STAND_INS = Path(__file__).with_name("images")
_HELPERS = Path("/usr/lib/podman")
_BUILD_SECONDS, _COMMAND_SECONDS = 1800, 600
# They suit build machines, which may be containers themselves.
_SETTINGS = """
[containers]
cgroups = "no-conmon"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[network]
network_backend = "netavark"
network_config_dir = "/run/networks"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
"""
_OWN_MOUNTS = 'mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /dev/shm && exec "$@"'


class Engine:
    """Images stay in `cache`, since a first build takes minutes."""

    def __init__(self, cache):
        for program in ("podman", "runc", "docker-compose", "debootstrap", "iptables", "ip"):
            require_program(program)
        if os.geteuid() or not all((_HELPERS / each).exists() for each in ("netavark", "aardvark-dns")):
            pytest.skip("needs root, netavark and aardvark-dns")
        self._cache, self._stack = cache, ExitStack()
        self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="engine-")))
        self._url = f"unix://{self.folder}/api.sock"
        (self.folder / "containers.conf").write_text(_SETTINGS)
        self._environment = clean_environment(
            {"CONTAINERS_CONF": self.folder / "containers.conf", "DOCKER_HOST": self._url}
        )
        self._podman = ["podman", f"--root={cache / 'storage'}", "--storage-driver=overlay"]

    def build_images(self):
        if not (debian := self._cache / "debian.tar").exists():
            root = self.folder / "debian"
            packages = "--include=python3-venv,ca-certificates"
            self._run("unshare", "--mount", "debootstrap", "--variant=minbase", packages, "bookworm", root)
            self._run("tar", "--create", "--file", self.folder / "debian.tar", "--directory", root, ".")
            shutil.move(self.folder / "debian.tar", debian)
        if "localhost/debian" not in self._locally("images"):
            self._locally("import", "--change=ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin", debian, "localhost/debian")
        self._build(instruction("FROM"), "--target=python", _STAND_INS)
        self._build(IMAGE, "--volume=/etc/ssl/certs:/etc/ssl/certs:ro", ROOT)  # pip trusts whom the host trusts.
        for name, service in resolved(profiles=["monitoring"]).items():
            if service["image"] != IMAGE:
                self._build(service["image"], f"--target={name}", _STAND_INS)
        self._locally("image", "prune", "--force", "--filter=until=24h")

    def __enter__(self):
        # The shell stays as the first process, to wait for the containers' monitors.
        serve = ["sh", "-c", 'ip link set lo up && "$@"; exit', "-", *self._podman, "system", "service", "--time=0"]
        command = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-c", _OWN_MOUNTS, "-", *serve]
        self._service = self._stack.enter_context(subprocess.Popen([*command, self._url], env=self._environment))
        self._stack.callback(self._service.kill)
        eventually((self.folder / "api.sock").exists)
        self._empty()  # A run that was killed leaves its containers in the cache.
        self._stack.callback(self._empty)
        stopping = threading.Event()
        checker = threading.Thread(target=self._check_health, args=[stopping])
        checker.start()
        self._stack.callback(checker.join)
        self._stack.callback(stopping.set)
        return self

    def __exit__(self, *_exception):
        self._stack.close()

    def compose(self, *arguments):
        return self._run("docker-compose", "--env-file", os.devnull, *arguments, seconds=_COMMAND_SECONDS)

    def podman(self, *arguments):
        return self._run("podman", "--url", self._url, *arguments, seconds=_COMMAND_SECONDS)

    def on_host(self, *command):
        """Where the ports are published."""
        return self._run("nsenter", f"--net=/proc/{self._service.pid}/ns/net", *command, seconds=_COMMAND_SECONDS)

    def _empty(self):
        self.podman("rm", "--all", "--force", "--time=0")
        self.podman("volume", "rm", "--all", "--force")

    def _check_health(self, stopping):
        """Podman leaves this to systemd's timers, and there is no systemd here."""
        while not stopping.wait(2):
            for line in self.podman("ps", "--format={{.ID}} {{.Status}}").splitlines():
                if "(healthy)" not in line:
                    check = ["podman", "--url", self._url, "healthcheck", "run", line.split()[0]]
                    subprocess.run(check, capture_output=True, timeout=_COMMAND_SECONDS)

    def _build(self, name, *arguments):
        options = ["--pull=never", "--layers", "--isolation=chroot", "--network=host"]
        self._locally("build", *options, f"--tag={name}", *arguments)

    def _locally(self, *arguments):
        return self._run("unshare", "--mount", "sh", "-c", _OWN_MOUNTS, "-", *self._podman, *arguments)

    def _run(self, *command, seconds=_BUILD_SECONDS):
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run(list(map(str, command)), cwd=ROOT, env=self._environment, timeout=seconds, **streams)
        assert done.returncode == 0, f"{command} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        return done.stdout
