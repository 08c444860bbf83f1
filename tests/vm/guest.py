"""A virtual machine with all of the controllers of control groups v2, in which tests run shell commands as root.

It has one emulated CPU and no network. It sees the host's /usr, its Python and this checkout, and its writes stay in
its own memory.
"""

import json
import platform
import select
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.processes import eventually
from tests.programs import require_program
from tests.vm.kernel import CHECKOUT, fetch_kernel, write_initramfs

MEMORY_MIB = 2048
PATIENCE_SECONDS = 600
_PAUSE_SECONDS = 5  # Each look takes some of the guest's one CPU.
SYSTEMD = Path("/usr/lib/systemd/systemd")

_AGENT = f"{sys.executable} -I -S {Path(__file__).with_name('guest_agent.py')}"
_PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin"
_ACCOUNTS = {"root": 0, "messagebus": 100, "jobs": 1000, "nobody": 65534}
_FILES = {
    "/etc/passwd": "".join(f"{name}:x:{number}:{number}::/:/bin/sh\n" for name, number in _ACCOUNTS.items()),
    "/etc/group": "".join(f"{name}:x:{number}:\n" for name, number in _ACCOUNTS.items()),
    "/etc/hosts": "127.0.0.1 localhost guest\n",
    "/etc/machine-id": f"{'1' * 32}\n",
    "/etc/containers/policy.json": json.dumps({"default": [{"type": "insecureAcceptAnything"}]}),
    "/etc/systemd/system/agent.service": (
        "[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n"
        f"[Service]\nEnvironment=PATH={_PATH}\nExecStart={_AGENT}\nTasksMax=infinity\nOOMPolicy=continue\n"
    ),
    # An empty unit is masked. This one would empty /tmp, where the checkout may be.
    "/etc/systemd/system/systemd-tmpfiles-setup.service": "",
}
_WITHOUT_SYSTEMD = f"""
mount -t proc proc /root/proc
mount -t sysfs sysfs /root/sys
mount -t cgroup2 cgroup2 /root/sys/fs/cgroup
mount -t devtmpfs devtmpfs /root/dev
mkdir /root/dev/shm /root/dev/pts
mount -t tmpfs tmpfs /root/dev/shm
mount -t devpts devpts /root/dev/pts
export PATH={_PATH}
exec /busybox switch_root /root /bin/bash -c '{_AGENT}; exit'
"""
_WITH_SYSTEMD = f"exec switch_root /root {SYSTEMD} --unit=agent.service"
# Compiling them in the guest would take minutes.
_COMPILE_IMPORTS = """
import importlib, pkgutil
for package in ("rackwise", "rackwise_cli", "rackwise_server", "rackwise_node"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        try:
            module.name.endswith("__main__") or importlib.import_module(module.name)
        except ImportError:
            pass
"""


class Answer(NamedTuple):
    status: int
    output: str


class Guest:
    def __init__(self, folder, *, systemd=False, also_shared=()):
        qemu = require_program("qemu-system-x86_64")
        if platform.machine() != "x86_64":
            pytest.skip("needs an x86-64 host, whose programs the guest runs")
        if systemd and not SYSTEMD.exists():
            pytest.skip(f"needs {SYSTEMD}")
        kernel, shared = fetch_kernel(), _shared_folders(also_shared)
        subprocess.run([sys.executable, "-c", _COMPILE_IMPORTS], check=True)
        write_initramfs(folder / "initramfs", _root_script(shared) + (_WITH_SYSTEMD if systemd else _WITHOUT_SYSTEMD))
        self._console = folder / "console"
        command = [qemu, "-nodefaults", "-no-reboot", "-display", "none", "-nic", "none", "-accel", "tcg"]
        command += [
            "-cpu",
            "Westmere",  # AVX is slow to emulate.
            "-smp",
            "1",
            "-m",
            str(MEMORY_MIB),
            "-kernel",
            kernel,
            "-initrd",
            folder / "initramfs",
        ]
        # Without random addresses, QEMU need not translate each library again for each process.
        command += ["-append", "console=ttyS0 panic=-1 quiet mitigations=off norandmaps"]
        command += [
            "-serial",
            f"file:{self._console}",
            "-chardev",
            "stdio,id=agent,signal=off",
            "-serial",
            "chardev:agent",
        ]
        for index, each in enumerate(shared):
            command += [
                "-virtfs",
                f"local,path={each},mount_tag=t{index},security_model=none,readonly=on,multidevs=remap",
            ]
        self._qemu = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        try:
            self._answer()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_exception):
        with self._qemu:
            self._qemu.kill()

    def attempt(self, command):
        print(json.dumps(f"[ ! -e /etc/variables ] || . /etc/variables\n{command}"), file=self._qemu.stdin, flush=True)
        return self._answer()

    def run(self, command):
        """Returns its output, and fails the test if it fails."""
        status, output = self.attempt(command)
        assert status == 0, f"`{command}` exited with status {status}: {output}"
        return output.strip()

    def start(self, name, command):
        """In the background. Its output goes to /NAME.log, and its exit status to /NAME.status."""
        self.run(f"({command}; echo $? > /{name}.draft; mv /{name}.draft /{name}.status) > /{name}.log 2>&1 &")

    def wait_for_words(self, name, words):
        def has_said():
            ended, said = self.attempt(f'test ! -e /{name}.status; ended=$?; echo "$(< /{name}.log)"; exit $ended')
            assert words in said or not ended, said
            return words in said and said.strip()

        return eventually(has_said, PATIENCE_SECONDS, _PAUSE_SECONDS)

    def wait_for_end(self, name):
        status = self.eventually(f"cat /{name}.status")
        return Answer(int(status), self.run(f"cat /{name}.log"))

    def eventually(self, command):
        """Returns its output once it succeeds."""
        succeeded = eventually(
            lambda: not (answer := self.attempt(command)).status and answer, PATIENCE_SECONDS, _PAUSE_SECONDS
        )
        return succeeded.output.strip()

    def write(self, path, text):
        self.run(f"mkdir -p {Path(path).parent} && printf %s {shlex.quote(text)} > {path}")

    def export(self, **variables):
        """For all later commands."""
        self.write("/etc/variables", "".join(f"export {name}={value}\n" for name, value in variables.items()))

    def wait_for_reboot(self):
        """QEMU ends instead of starting it again. Returns what its console said."""
        self._qemu.wait(PATIENCE_SECONDS)
        return self._console.read_text(errors="replace")

    def _answer(self):
        has_answered = select.select([self._qemu.stdout], [], [], PATIENCE_SECONDS)[0]
        line = self._qemu.stdout.readline() if has_answered else ""
        assert line, f"the guest has stopped answering:\n{self._console.read_text(errors='replace')[-4000:]}"
        return Answer(*json.loads(line))


def _shared_folders(others):
    wanted = {Path("/usr"), CHECKOUT, Path(sys.prefix), Path(sys.base_prefix), *others}
    return sorted(each for each in wanted if wanted.isdisjoint(each.parents))


def _root_script(shared):
    lines = [
        "mkdir -p /root /scratch",
        "mount -t tmpfs -o mode=755 tmpfs /root",
        "mount -t tmpfs tmpfs /scratch",
        "cd /root",
        "mkdir -p proc sys dev run tmp var/tmp var/lib var/log",
        "chmod 1777 tmp var/tmp",
        "ln -s ../run var/run",
        "for each in bin sbin lib lib64; do ln -s usr/$each $each; done",
        "hostname guest",
        "ip link set lo up",
    ]
    for index, folder in enumerate(shared):
        lower, upper, work = (f"/scratch/{part}{index}" for part in ("lower", "upper", "work"))
        lines += [
            f"mkdir -p {lower} {upper} {work} /root{folder}",
            f"mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 t{index} {lower}",
            f"mount -t overlay -o lowerdir={lower},upperdir={upper},workdir={work} overlay /root{folder}",
        ]
    for path, text in _FILES.items():
        lines += [f"mkdir -p /root{Path(path).parent}", f"printf %s {shlex.quote(text)} > /root{path}"]
    return "\n".join([*lines, ""])
