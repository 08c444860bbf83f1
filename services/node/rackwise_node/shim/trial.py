"""Tries the shim on an idle card. It is a program of its own, so that a crash or a hang in it harms nothing.

`python -m rackwise_node.shim.trial UUID OWN OTHER` runs with the shim of the folder OWN, and prints a `Result`.
OTHER is the folder of a neighbour, whose process is this program with the UUID alone.
"""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.nvidia.cuda_driver import CudaError, call, find_device
from rackwise_node.backends.tool_output import MIB

SHARE_BYTES = 64 * MIB
"""It may spill as much again."""

_OUT_OF_MEMORY = 2
_CUDA_VERSION = 11030  # The first with cuGetProcAddress.
_SMI_SECONDS = 20


@dataclass(frozen=True, slots=True)
class Result:
    """What a trial that passed has found."""

    context_bytes: int
    spill_failure: str = ""
    smi_failure: str = ""  # Why nvidia-smi may show a neighbour's processes.
    build: str = ""  # The digest of the shim that was tried.


def _make_context(uuid: str) -> None:
    call("cuInit", ctypes.c_uint(0))
    context = ctypes.c_void_p()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), find_device(uuid))
    call("cuCtxPushCurrent_v2", context)


def _try(uuid: str, own: Path, other: Path) -> Result:
    _make_context(uuid)
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    if (free.value, total.value) != (SHARE_BYTES, SHARE_BYTES):
        raise BackendError(f"CUDA shows {total.value // MIB} MiB where the share is {SHARE_BYTES // MIB}")
    if ctypes.CDLL(str(own / "librackwise-cuda.so")).cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
        raise BackendError("the driver does not say how much memory a context takes")
    if status := _allocate(SHARE_BYTES)[0]:
        raise BackendError(f"an allocation within the share failed with CUDA error {status}")
    if _allocate(2 * SHARE_BYTES)[0] != _OUT_OF_MEMORY:
        raise BackendError("an allocation past the share was not refused")
    return Result(total.value - free.value, _spill_failure(), _smi_failure(uuid, own, other))


def _allocate(size: int) -> tuple[int, int]:
    """By the call that CUDA's runtime would be given. It gives the status and the address."""
    function, address = ctypes.c_void_p(), ctypes.c_uint64()
    call("cuGetProcAddress", b"cuMemAlloc", ctypes.byref(function), _CUDA_VERSION, ctypes.c_uint64(0))
    allocate = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)(function.value or 0)
    return allocate(ctypes.byref(address), size), address.value


def _spill_failure() -> str:
    status, address = _allocate(MIB)
    if status:
        return f"an allocation in host memory failed with CUDA error {status}"
    try:
        call("cuMemsetD8_v2", ctypes.c_uint64(address), ctypes.c_ubyte(0xA5), ctypes.c_size_t(MIB))
        call("cuCtxSynchronize")
    except CudaError as error:
        return str(error)
    return "" if ctypes.string_at(address, MIB) == b"\xa5" * MIB else "the card's writes did not reach host memory"


def _smi_failure(uuid: str, own: Path, other: Path) -> str:
    """It takes two processes on the card to show that the shim has the right size for an entry of the list."""

    def within(folder: Path) -> dict[str, str]:
        return os.environ | {"LD_LIBRARY_PATH": os.environ["LD_LIBRARY_PATH"].replace(str(own), str(folder))}

    def ask(folder: Path, query: str) -> list[str]:
        command = [program, query, "--format=csv,noheader,nounits"]
        done = subprocess.run(command, env=within(folder), capture_output=True, check=True, timeout=_SMI_SECONDS)
        return done.stdout.decode(errors="replace").splitlines()

    if not (program := shutil.which("nvidia-smi") or ""):
        return "nvidia-smi is not on PATH, so it was not tried"
    try:
        if ask(own, "--query-gpu=uuid,memory.total") != [f"{uuid}, {SHARE_BYTES // MIB}"]:
            return "it does not show the share alone"
        command = [sys.executable, "-P", "-m", __spec__.name, uuid]
        with subprocess.Popen(command, env=within(other), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
            if not (neighbour.stdout and neighbour.stdout.readline()):
                return "a second process could not use the card, so it was not tried"
            shown = [ask(each, "--query-compute-apps=pid") for each in (own, other)]
    except (OSError, subprocess.SubprocessError) as error:
        return str(error)
    return "" if shown == [[str(os.getpid())], [str(neighbour.pid)]] else "it does not show each job its own process"


def _be_a_neighbour(uuid: str) -> None:
    _make_context(uuid)
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    try:
        if folders := sys.argv[2:]:
            print(json.dumps(asdict(_try(sys.argv[1], *map(Path, folders)))))
        else:
            _be_a_neighbour(sys.argv[1])
    except BackendError as failure:
        sys.exit(str(failure))
