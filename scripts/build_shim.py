"""Builds the shim into the node's package: `make shim`. The build backend calls it for each wheel too."""

import platform
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).resolve().parents[1] / "services/node/rackwise_node/shim"
MACHINES = ("x86_64", "aarch64")
OLDEST_GLIBC = "2.28"
TOOLS = ["ziglang>=0.15,<0.18", "nvidia-cuda-runtime>=13.5,<14", "nvidia-nvml-dev>=13,<14"]
"""Zig's C compiler can build for an old glibc and for another processor. The others have NVIDIA's headers."""

_CONTAINER_FOLDER = "/.rackwise-shim"
_OPTIONS = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror")
_DYNAMIC_SYMBOLS = 11


class Library(NamedTuple):
    """One of the driver's libraries, and what takes its place."""

    name: str
    real_name: str  # Under which the node offers the driver's own.
    header: str
    prefix: str
    sources: str


LIBRARIES = (
    Library(
        "libcuda.so.1",
        "librackwise-cuda.so",
        "cuda_driver.h",
        "cu",
        "share blocks cuda_driver charges memory pools virtual_memory arrays graphs contexts",
    ),
    Library(
        "libnvidia-ml.so.1",
        "librackwise-nvml.so",
        "nvml_library.h",
        "nvml",
        "share nvml_devices nvml_processes nvml_private_table",
    ),
)


def zig(machine: str = platform.machine()) -> list[str]:
    return [sys.executable, "-m", "ziglang", "cc", f"--target={machine}-linux-gnu.{OLDEST_GLIBC}", "-g0", "-s"]


def header_options() -> list[str]:
    wanted = (("nvidia-cuda-runtime", "cuda.h"), ("nvidia-nvml-dev", "nvml.h"))
    headers = (next(each for each in metadata.files(package) or () if each.name == name) for package, name in wanted)
    return [f"-isystem{Path(header.locate()).parent}" for header in headers]


def build(library: Library, compiler: Sequence[str], folder: Path) -> None:
    def run(*arguments: object) -> str:
        command = [*compiler, *_OPTIONS, *header_options(), *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        real, others, built = (Path(name, each) for each in (library.real_name, "others.c", library.name))
        others.write_text(f'#include "{PACKAGE / "c" / library.header}"\n')
        declared = sorted(set(re.findall(rf"\b({library.prefix}[A-Z]\w+)\s*\(", run("-E", others))))
        run("-shared", f"-Wl,-soname,{library.real_name}", others, "-o", real)
        attributes = '__attribute__((weak, alias("rackwise_absent"), visibility("default")))'
        others.write_text(
            '__attribute__((visibility("default"))) void rackwise_absent(void) { __builtin_trap(); }\n'
            + "".join(f"void {each}(void) {attributes};\n" for each in declared)
        )
        run(
            *(f'-DREAL_LIBRARY="{library.real_name}"', f'-DCONTAINER_FOLDER="{_CONTAINER_FOLDER}"', "-shared"),
            *(PACKAGE / "c" / f"{each}.c" for each in library.sources.split()),
            *(others, f"-Wl,-soname,{library.name}", "-Wl,-Bsymbolic", "-Wl,-z,nodelete"),
            *(f"-Wl,-rpath,$ORIGIN:{_CONTAINER_FOLDER}", "-Wl,--no-as-needed", real, "-ldl", "-lpthread", "-o", built),
        )
        built.write_bytes(_with_placeholders_hidden(built.read_bytes()))
        built.replace(folder / library.name)


def _with_placeholders_hidden(elf: bytes) -> bytes:
    """A compiler in the job, such as Triton's, links against the shim, so that must name all of the driver's calls.

    The loader passes over a symbol whose address is 0, and so finds the driver's own, at no cost to any call.
    """
    image, (table,), (size, count) = (
        bytearray(elf),
        struct.unpack_from("<Q", elf, 40),
        struct.unpack_from("<2H", elf, 58),
    )
    sections = [struct.unpack_from("<2I4Q2I2Q", elf, table + index * size) for index in range(count)]
    *_, start, length, names, _, _, step = next(each for each in sections if each[1] == _DYNAMIC_SYMBOLS)
    symbols = {at: struct.unpack_from("<I4xQ", elf, at) for at in range(start, start + length, step)}
    absent = next(
        value for name, value in symbols.values() if elf.startswith(b"rackwise_absent\0", sections[names][4] + name)
    )
    for at in (at for at, (_, value) in symbols.items() if value == absent):
        struct.pack_into("<Q", image, at + 8, 0)
    return bytes(image)


def build_package(machines: Iterable[str]) -> None:
    """Leaves alone what is newer than its sources."""
    newest = max(each.stat().st_mtime for each in (Path(__file__), *(PACKAGE / "c").iterdir()))
    for machine in machines:
        for library in LIBRARIES:
            if not (built := PACKAGE / "lib" / machine / library.name).exists() or built.stat().st_mtime < newest:
                build(library, zig(machine), built.parent)


if __name__ == "__main__":
    build_package([platform.machine()])
