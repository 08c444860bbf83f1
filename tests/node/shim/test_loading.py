"""How programs come by the shim's calls, and by the driver's own."""

import importlib.metadata
import json
import re
import subprocess
import sys

import pytest

from rackwise_node.shim.folders import BUILT, REAL_NAMES
from scripts import build_shim
from tests.node.shim import debian
from tests.node.shim.rig import Share, build
from tests.programs import require_program

pytestmark = pytest.mark.shim

_ADDRESS = "def address(library, name): return ctypes.cast(getattr(library, name), ctypes.c_void_p).value"


@pytest.fixture
def share(tmp_path):
    with Share(tmp_path) as share:
        yield share


def python(share, source, *arguments):
    command = [sys.executable, "-S", "-c", f"import ctypes, json, sys\n{_ADDRESS}\n{source}", *map(str, arguments)]
    return json.loads(subprocess.run(command, env=share.environment, stdout=subprocess.PIPE, check=True).stdout)


def test_a_launch_and_a_call_from_a_newer_driver_go_straight_to_the_driver(share):
    source = """
shim, real, found = ctypes.CDLL("libcuda.so"), ctypes.CDLL("librackwise-cuda.so"), ctypes.c_void_p()
answer = {"newer": shim.cuFromANewerDriver(), "absent": hasattr(shim, "cuLinkCreate_v2")}
for name in ("cuLaunchKernel", "cuFromANewerDriver", "cuMemAlloc_v2"):
    shim.cuGetProcAddress_v2(name.encode(), ctypes.byref(found), 13000, 0, None)
    answer[name] = [address(shim, name) == address(real, name), found.value == address(real, name)]
print(json.dumps(answer))"""
    assert python(share, source) == {
        "newer": 42,
        "absent": False,
        "cuLaunchKernel": [True, True],
        "cuFromANewerDriver": [True, True],
        "cuMemAlloc_v2": [False, False],
    }


def test_code_that_is_compiled_in_the_job_links_against_the_shim_and_runs(share, tmp_path):
    source = "int cuDriverGetVersion(int *); int version(void) { int found; cuDriverGetVersion(&found); return found; }"
    link = ["-Wl,--as-needed,--no-undefined", f"-L{share.files.folder}", "-l:libcuda.so.1", "-o", tmp_path / "jit.so"]
    subprocess.run([require_program("cc"), "-shared", "-fPIC", "-xc", "-", *link], input=source, text=True, check=True)
    assert python(share, "print(ctypes.CDLL(sys.argv[1]).version())", tmp_path / "jit.so") >= 13000


_SPY = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
typedef int look_up(const char *, void **, int, unsigned long long, void *);
static look_up *next;
int cuGetProcAddress_v2(const char *symbol, void **function, int version, unsigned long long flags, void *status) {
    Dl_info found;
    if (!next) next = dlsym(dlopen(SHIM, RTLD_NOW), "cuGetProcAddress_v2");
    int result = next(symbol, function, version, flags, status);
    if (!result && *function && dladdr(*function, &found))
        printf("%s %llu %s %s\\n", symbol, flags, strrchr(found.dli_fname, '/') + 1, found.dli_sname);
    if (!strcmp(symbol, "cuGetProcAddress") && version >= 12000) *function = cuGetProcAddress_v2;
    if (!strcmp(symbol, "cuDriverGetVersion") || !strcmp(symbol, "cuInit")) *function = dlsym(RTLD_DEFAULT, symbol);
    return result;
}
int cuDriverGetVersion(int *version) { return *version = 13050, 0; }
int cuInit(unsigned flags) { return 100; }
"""


@pytest.mark.slow
def test_the_real_runtimes_look_ups_in_the_real_driver_get_the_shim_for_memory_alone(share, tmp_path):
    """A library between the two prints each look-up. It also lets a runtime that is newer than the driver go on."""
    (link := share.files.folder / REAL_NAMES["libcuda.so.1"]).unlink()
    link.symlink_to(debian.unpacked("libcuda.so.*"))
    spy = ["-shared", "-fPIC", f'-DSHIM="{share.files.folder}/libcuda.so.1"', "-Wl,-Bsymbolic,-soname,libcuda.so.1"]
    command = [require_program("cc"), *spy, "-xc", "-", "-o", tmp_path / "spy.so"]
    subprocess.run(command, input=_SPY, text=True, check=True)
    runtime = next(each for each in importlib.metadata.files("nvidia-cuda-runtime") if "libcudart.so" in each.name)
    source = "import ctypes as c, sys; c.CDLL(sys.argv[1], c.RTLD_GLOBAL); c.CDLL(sys.argv[2]).cudaFree(None)"
    command = [sys.executable, "-S", "-c", source, tmp_path / "spy.so", runtime.locate()]
    lines = subprocess.run(command, env=share.environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    found = [line.split() for line in lines.splitlines()]
    replaced = {exported for _, _, library, exported in found if library == "libcuda.so.1"}
    direct = {asked for asked, _, library, _ in found if library != "libcuda.so.1"}
    assert len(direct) > 250
    assert {"cuLaunchKernel", "cuGraphLaunch", "cuMemcpyAsync", "cuStreamSynchronize"} <= direct
    assert not {
        name for name in direct if re.fullmatch(r"cuMem(Alloc(?!Host)|Free(?!Host)|GetInfo).*|.*ArrayCreate", name)
    }
    per_thread = {f"{name}_ptsz" for name in ("cuMemAllocAsync", "cuMemAllocFromPoolAsync", "cuMemFreeAsync")}
    assert "cuDevicePrimaryCtxRetain" in replaced
    assert per_thread | {"cuGetProcAddress_v2", "cuMemAlloc_v2", "cuDeviceTotalMem_v2", "cuMemGetInfo_v2"} <= replaced


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL_NAMES)
@pytest.mark.parametrize(("machine", "number"), [("x86_64", 62), ("aarch64", 183)])
def test_it_is_built_for_both_processors_and_needs_no_glibc_after_2_28(name, machine, number):
    build(build_shim.MACHINES)
    image = (BUILT.with_name(machine) / name).read_bytes()
    assert int.from_bytes(image[18:20], "little") == number
    assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", image))) <= 28
