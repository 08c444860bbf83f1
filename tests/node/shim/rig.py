"""The shim, built as it ships, over a stand-in for the driver that has every way of allocating."""

import fcntl
import functools
import importlib.util
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from rackwise.launchers import SHIM_VARIABLE, with_shim
from rackwise_node.shim.folders import ShimFolders, build_digest, drivers_libraries
from rackwise_node.shim.share_files import CardTerms
from scripts import build_shim
from tests.node.backends import nvml_double
from tests.node.backends.nvml_double import MIB, Gpu, NvmlDouble
from tests.node.driver_root import DRIVER
from tests.processes import clean_environment
from tests.programs import require_program

SOURCES = Path(__file__).with_name("doubles")
OUT_OF_MEMORY = 2


@functools.cache
def build(machines=()):
    if sys.platform != "linux" or not importlib.util.find_spec("ziglang"):
        pytest.skip("needs Linux, and the ziglang package")
    with Path(build_shim.__file__).open() as lock:  # Another test process may be building it too.
        fcntl.flock(lock, fcntl.LOCK_EX)
        build_shim.build_package(machines or [platform.machine()])
    build_digest.cache_clear()  # An earlier test of this process may have found no shim.


def compile_driver(folder, *options):
    """A host's library folder, with the stand-ins under the driver's names, and the program `client`."""
    compiler = [require_program("cc"), "-Wall", "-D_GNU_SOURCE", *options, *build_shim.header_options()]
    (libraries := Path(folder, "usr/lib64")).mkdir(parents=True)
    library = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1", f"-I{nvml_double.SOURCES}"]
    cuda, nvml = (libraries / f"{name}.so.{DRIVER}" for name in ("libcuda", "libnvidia-ml"))
    subprocess.run([*compiler, *library, SOURCES / "cuda_allocators.c", "-o", cuda], check=True)
    subprocess.run([*compiler, SOURCES / "client.c", cuda, "-o", Path(folder, "client")], check=True)
    shutil.copy(Path(nvml_double.libraries().name, "libnvidia-ml.so.1"), nvml)
    for each in (cuda, nvml):
        each.with_name(each.name.replace(DRIVER, "1")).symlink_to(each.name)
    Path(folder).chmod(0o755)
    return Path(folder)


@functools.cache
def _driver():
    folder = tempfile.TemporaryDirectory(prefix="cuda-double-")
    compile_driver(folder.name, "-O1")
    return folder


def driver_root():
    return Path(_driver().name)


class Client:
    """The C program, which answers each line with one."""

    def __init__(self, command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = command if hasattr(command, "pid") else subprocess.Popen(command, text=True, **pipes, **options)

    def tell(self, line):
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def ask(self, line):
        self.tell(line)
        return self.process.stdout.readline().strip()

    def take(self, mib):
        return int(self.ask(f"take {mib}"))

    def free_and_total_mib(self):
        return tuple(map(int, self.ask("free").split()))

    def kill(self):
        with self.process:
            self.process.kill()


class Share:
    """A job's share of the second of two cards, as its node would set it up."""

    def __init__(self, folder, limit_mib=1024, spill_mib=0, context_mib=0, root=None, **card):
        build()
        self.root, self._clients = root or driver_root(), []
        self.double = NvmlDouble(folder, [Gpu(), Gpu(context_mib=context_mib, **card)])
        self.uuid = self.double.uuids[1]
        self.files = ShimFolders(folder / "shim").make("a", drivers_libraries(self.root, DRIVER), for_host=True)
        terms = CardTerms(self.uuid, limit_mib * MIB, spill_mib * MIB, context_mib * MIB)
        self.files.begin("a", [terms], filters_private_table=True)
        own = {"LD_LIBRARY_PATH": self.root / "usr/lib64", "CUDA_VISIBLE_DEVICES": self.uuid}
        self.bare = clean_environment(self.double.environment | own)
        self.environment = with_shim(self.bare | {SHIM_VARIABLE: str(self.files.folder)})

    def client(self, environment=None, **variables):
        self._clients.append(Client([self.root / "client"], env=(environment or self.environment) | variables))
        return self._clients[-1]

    def ledger(self):
        return self.files.read("a", self.uuid)

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        for each in self._clients:
            each.kill()
