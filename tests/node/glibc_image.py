"""The files of an image with this machine's glibc and `ldconfig`, and a library of its own in an unusual folder."""

import json
import platform
import shutil
import subprocess
from pathlib import Path

from tests.programs import require_program

MULTIARCH = f"/usr/lib/{platform.machine()}-linux-gnu"
COMPAT = "/usr/local/cuda/compat"
_WHERE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
int main(int count, char **names) {
    for (int i = 1; i < count; i++) {
        struct link_map *library = dlopen(names[i], RTLD_NOW);
        puts(library ? library->l_name : dlerror());
    }
}
"""
_NOTE = """
__attribute__((section(".note.cuda.fwd_compatibility"), aligned(4), used))
static const struct {{ int sizes[2], type; char owner[20], text[64]; }} note =
    {{{{19, 64}}, 0, "NVIDIA Corporation", {}}};
"""


def ldconfig(*arguments):
    return subprocess.run(["/sbin/ldconfig", *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def build(path, source, *options):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([require_program("cc"), "-xc", "-", "-o", path, *options], input=source, text=True, check=True)


def add_compat(root, version, supported=None):
    """As NVIDIA's images have them, behind an absolute link."""
    folder = root / "usr/local/cuda-13/compat"
    note = _NOTE.format(json.dumps(json.dumps({"Driver": supported}))) if supported else ""
    build(folder / f"libcuda.so.{version}", note, "-shared", "-Wl,-soname,libcuda.so.1")
    (folder / "libcuda.so.1").symlink_to(f"libcuda.so.{version}")
    (root / "usr/local/cuda").symlink_to("/usr/local/cuda-13")


def add_glibc(root):
    """`/bin/where NAME...` prints the file that the loader takes for each. It needs root, for `ldconfig -r`."""
    build(root / "bin/where", _WHERE, "-ldl")
    linked = subprocess.run(["ldd", root / "bin/where"], capture_output=True, text=True, check=True).stdout
    for path in ("/sbin/ldconfig", *(each for each in linked.split() if each.startswith("/"))):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(path), root / path[1:])
    build(root / "opt/own/libown.so.1", "", "-shared", "-Wl,-soname,libown.so.1")
    (root / "etc").mkdir(exist_ok=True)
    (root / "etc/ld.so.conf").touch()
    ldconfig("-r", root, "/opt/own")
