"""Pretend NVIDIA hardware for a subprocess: C stand-ins for NVML and the CUDA driver, and their script.

    double = NvmlDouble(tmp_path, [Gpu(), Gpu(temperature=60)])
    subprocess.Popen([...], env={**os.environ, **double.environment})

    double.uuids                       # one for each card, by slot: its position in the list above
    double.update(0, temperature=97)   # any fields of Gpu; the process sees them on its next call
    double.update(0, lost=True)        # likewise hang=True, uncorrected_ecc=1, processes=[(pid, mib)]
    double.raise_xid(0, 79)            # delivered once, to a process that has already probed
    double.update_host(order=[1, 0])   # any fields of Host; a slot left out of `order` is not listed
    double.update_host(errors={"nvmlInitWithFlags": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH})

    double.power_limit_watts(0)        # what the process set, which outlasts it and overrides the field
    double.allocated_mib(0)            # and double.context_retains(0), double.nvml_users()
    double.has_hung(0)                 # whether any call has been caught by hang=True

A field that is None is a query that the card does not support. A hang lasts until hang=False, or two
minutes. The libraries are built once for each test process; without a compiler the test is skipped.
"""

import functools
import importlib.metadata
import struct
import subprocess
import tempfile
from collections import namedtuple
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from tests.programs import require_program

MIB = 2**20
NOT_AVAILABLE = 2**32 - 1
SOURCES = Path(__file__).parent / "doubles"


@dataclass(frozen=True)
class Profile:
    name: str
    kind: int  # NVML_GPU_INSTANCE_PROFILE_*
    profile_id: int
    slices: int
    memory_mib: int
    starts: tuple[int, ...]
    size: int


H100_PROFILES = (
    Profile("1g.10gb", 0, 19, 1, 9984, (0, 1, 2, 3, 4, 5, 6), 1),
    Profile("2g.20gb", 1, 14, 2, 20096, (0, 2, 4), 2),
    Profile("3g.40gb", 2, 9, 3, 40448, (0, 4), 4),
    Profile("7g.80gb", 4, 0, 7, 81152, (0,), 8),
)


@dataclass(frozen=True)
class Instance:
    instance_id: int
    profile: str
    start: int
    compute_instances: int = 1


@dataclass(frozen=True)
class Gpu:
    """An idle, healthy H100 unless told otherwise."""

    uuid: str = ""  # Made from the slot if empty, as is the PCI address.
    pci: str = ""
    name: str | None = "NVIDIA H100 80GB HBM3"
    architecture: int | None = 9
    capability: tuple[int, int] | None = (9, 0)
    cores: int | None = 16896
    numa_node: int | None = 0
    memory_mib: int | None = 81559
    reserved_mib: int = 480
    used_mib: int = 0
    power_watts: float | None = 70.4
    power_limit_watts: float | None = 700
    power_range_watts: tuple[float, float] | None = (200, 700)
    temperature: int | None = 35
    utilization: int | None = 0
    utilization_window_ms: int = 0  # How long a task's kernels still count after it was locked.
    throttle: int | None = 0x1  # The bits of NVML's clock event reasons.
    corrected_ecc: int | None = 0
    uncorrected_ecc: int | None = 0
    rows: tuple[int, int, int, int] | None = (0, 0, 0, 0)  # Corrected, uncorrected, pending, failed.
    processes: list[tuple] | None = field(default_factory=list)  # Pid, MiB and, with MIG, the GPU instance's id.
    mps_processes: list[tuple[int, int | None]] | None = field(default_factory=list)
    xids: tuple[int, ...] = ()
    nvlinks: tuple[int | str, ...] = ()  # The far end of each: a slot, "switch" or "down".
    paths: dict[int, int] = field(default_factory=dict)  # NVML_TOPOLOGY_* by the peer's slot.
    mig_enabled: bool | None = False
    mig_activation: int = 0  # The NVML_ERROR_* with which a switch of the mode stays pending.
    profiles: tuple[Profile, ...] = H100_PROFILES
    instances: tuple[Instance, ...] = ()
    lost: bool = False
    hang: bool = False
    holds_restore: bool = False  # A swap-in lasts until this is False again.
    long_kernel_of: int = 0  # A lock of this process lasts until this is 0 again.
    compute_mode: int | None = 0  # NVML_COMPUTEMODE_*
    corrupts_memory: bool = False
    miscalculates: bool = False
    bad_words: int = 0
    fabric: tuple[int, int, int, int] | None = None  # Each byte of its cluster's UUID, its clique, status and health.
    recovery: int | None = 0  # NVML_GPU_RECOVERY_ACTION_*
    link_recoveries: int | None = None
    pstate: int | None = 0
    pcie_lanes: int | None = 16
    most_pcie_lanes: int | None = 16
    context_mib: int = 0  # What a context takes, in the driver that the shim is tested on.
    errors: dict[str, int] = field(default_factory=dict)  # NVML_ERROR_* by the C function's name.


@dataclass(frozen=True)
class Host:
    order: list[int]  # The slots, by NVML's index.
    driver_version: str | None = "580.105.08"
    cuda_version: int | None = 13000
    fabric_is_down: bool = False  # CUDA then fails with error 802.
    hang: bool = False
    errors: dict[str, int] = field(default_factory=dict)


# As in tasks.h.
Task = namedtuple("Task", "pid state slot mib unswappable checkpoints running_ns since_ns busy worked_until_ns")
RUNNING, LOCKED, CHECKPOINTED = range(3)


class NvmlDouble:
    def __init__(self, folder, gpus):
        self._scenario = Path(folder) / "nvml-scenario"
        self._gpus = [
            replace(
                gpu,
                uuid=gpu.uuid or f"GPU-d0000000-0000-4000-8000-{slot:012x}",
                pci=gpu.pci or f"0000D0D0:{0x1A + slot:02X}:00.0",
            )
            for slot, gpu in enumerate(gpus)
        ]
        self._host = Host(order=list(range(len(gpus))))
        self.uuids = [gpu.uuid for gpu in self._gpus]
        self.environment = {"LD_LIBRARY_PATH": libraries().name, "NVML_DOUBLE_SCENARIO": str(self._scenario)}
        self._write()

    def update(self, slot, **changes):
        self._gpus[slot] = replace(self._gpus[slot], **changes)
        self._write()

    def update_host(self, **changes):
        self._host = replace(self._host, **changes)
        self._write()

    def raise_xid(self, slot, xid):
        self.update(slot, xids=(*self._gpus[slot].xids, xid))

    def power_limit_watts(self, slot):
        milliwatts = self._recorded(f"gpu{slot}.power_limit")
        return milliwatts / 1000 if milliwatts else self._gpus[slot].power_limit_watts

    def set_power_limit(self, slot, watts):
        """As another program on the host would."""
        with self._scenario.with_suffix(".changes").open("a") as changes:
            changes.write(f"gpu{slot}.power_limit={_milliwatts(watts)}\n")

    def reboot(self):
        """Forgets all that was changed through the libraries."""
        self._scenario.with_suffix(".changes").unlink(missing_ok=True)

    def pending_mig_mode(self, slot):
        return bool(self._recorded(f"gpu{slot}.mig_pending"))

    def allocated_mib(self, slot):
        return self._recorded(f"gpu{slot}.allocated") // MIB

    def task_program(self):
        return Path(self.environment["LD_LIBRARY_PATH"]) / "cuda_task"

    def task(self, pid):
        rows = struct.iter_unpack("6i4Q", self._scenario.with_suffix(".tasks").read_bytes()[8:])
        return next(Task(*row) for row in rows if row[0] == pid)

    def forget_tasks(self):
        """Or a later process that is given a dead task's id would seem to be on its card."""
        with self._scenario.with_suffix(".tasks").open("r+b") as table:
            size = len(table.read())
            table.seek(0)
            table.write(bytes(size))

    def overlaps_and_overcommits(self):
        """How often a task came on to a card beside another, and how often their memory then did not fit."""
        return struct.unpack("2i", self._scenario.with_suffix(".tasks").read_bytes()[:8])

    def peak_mib(self):
        """The most that all processes together have held of a card, while the driver was auditing."""
        return self._recorded("host.peak_mib")

    def zeroed_mib(self, slot):
        return self._recorded(f"gpu{slot}.zeroed") // MIB

    def context_retains(self, slot):
        return self._recorded(f"gpu{slot}.context_retains")

    def has_hung(self, slot):
        return bool(self._recorded(f"gpu{slot}.hung"))

    def nvml_users(self):
        return self._recorded("host.users")

    def compute_mode(self, slot):
        return int(self._changes().get(f"gpu{slot}.compute_mode", self._gpus[slot].compute_mode))

    def cuda_users(self):
        """The cards that each process which has called cuInit could see, by its id."""
        return {int(key[5:]): cards for key, cards in self._changes().items() if key.startswith("init.")}

    def _recorded(self, key):
        return int(self._changes().get(key, 0))

    def _changes(self):
        changes = self._scenario.with_suffix(".changes")
        lines = changes.read_text().splitlines() if changes.exists() else []
        return dict(line.split("=") for line in lines)

    def _write(self):
        host = self._host
        scopes = {
            "host": {
                "order": host.order,
                "driver_version": host.driver_version,
                "cuda_version": host.cuda_version,
                "hang": host.hang,
                "fabric_is_down": host.fabric_is_down,
                **{f"error.{function}": error for function, error in host.errors.items()},
            }
        }
        for slot, gpu in enumerate(self._gpus):
            scopes[f"gpu{slot}"] = _card_keys(gpu, self._gpus) | _mig_keys(gpu, slot)
        lines = [
            f"{scope}.{key}={_written(value)}\n"
            for scope, keys in scopes.items()
            for key, value in keys.items()
            if value is not None
        ]
        # Swapped in whole, since the library may be reading it.
        draft = self._scenario.with_suffix(".draft")
        draft.write_text("".join(lines))
        draft.replace(self._scenario)


def _card_keys(gpu, gpus):
    as_they_are = (
        "uuid pci name architecture capability cores numa_node temperature utilization utilization_window_ms throttle "
        "corrected_ecc uncorrected_ecc rows xids mig_enabled mig_activation lost hang holds_restore corrupts_memory "
        "context_mib miscalculates bad_words fabric recovery link_recoveries pstate pcie_lanes most_pcie_lanes "
        "long_kernel_of compute_mode"
    )
    memory = gpu.memory_mib and [size * MIB for size in (gpu.memory_mib, gpu.reserved_mib, gpu.used_mib)]
    far_ends = [end if isinstance(end, str) else gpus[end].pci for end in gpu.nvlinks]
    return {
        **{key: getattr(gpu, key) for key in as_they_are.split()},
        "memory": memory,
        "power": _milliwatts(gpu.power_watts),
        "power_limit": _milliwatts(gpu.power_limit_watts),
        "power_range": gpu.power_range_watts and [_milliwatts(end) for end in gpu.power_range_watts],
        "processes": _process_numbers(gpu.processes),
        **{f"in{pid}": at[0] for pid, _, *at in gpu.processes or () if at},
        "mps_processes": _process_numbers(gpu.mps_processes),
        **{f"nvlink{link}": end for link, end in enumerate(far_ends)},
        **{f"path{peer}": level for peer, level in gpu.paths.items()},
        **{f"error.{function}": error for function, error in gpu.errors.items()},
    }


def _mig_keys(gpu, slot):
    keys = {}
    devices = []
    for profile in gpu.profiles:
        instances = [instance for instance in gpu.instances if instance.profile == profile.name]
        keys |= {
            f"profile{profile.kind}": [profile.profile_id, profile.slices, len(profile.starts), profile.memory_mib],
            f"profile{profile.kind}.name": f"MIG {profile.name}",
            f"placements{profile.profile_id}": [profile.size, *profile.starts],
            f"instances{profile.profile_id}": [instance.instance_id for instance in instances],
        }
        for instance in instances:
            keys[f"instance{instance.instance_id}"] = [profile.profile_id, instance.start, profile.size]
            devices += [(instance, profile)] * instance.compute_instances
    for index, (instance, profile) in enumerate(devices):
        share = "1c." if instance.compute_instances > 1 else ""
        keys |= {
            f"mig{index}.instance": instance.instance_id,
            f"mig{index}.uuid": mig_uuid(slot, index),
            f"mig{index}.name": f"{gpu.name} MIG {share}{profile.name}",
            f"mig{index}.memory": [profile.memory_mib * MIB, 0, 0],
        }
    return keys


def mig_uuid(slot, index):
    """MIG devices are numbered by profile, and then in the order of `Gpu.instances`."""
    return f"MIG-d0000000-0000-5000-{slot:04x}-{index:012x}"


def _milliwatts(watts):
    return watts if watts in (None, NOT_AVAILABLE) else round(watts * 1000)


def _process_numbers(processes):
    if processes is None:
        return None
    return [number for pid, mib, *_ in processes for number in (pid, 2**64 - 1 if mib is None else mib * MIB)]


def _written(value):
    if isinstance(value, list | tuple):
        return " ".join(map(_written, value))
    return str(int(value) if isinstance(value, bool) else value)


@functools.cache
def libraries():
    """A temporary folder, removed when this process ends."""
    compiler = require_program("cc")
    try:
        files = importlib.metadata.files("nvidia-nvml-dev")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs nvml.h, from the nvidia-nvml-dev package")
    headers = next(file for file in files if file.name == "nvml.h").locate().parent
    cuda = ("cuda.c", "cuda_checkpoint.c")
    folder = tempfile.TemporaryDirectory(prefix="nvml-double-")
    for sources, library in ((("nvml.c", "nvml_mig.c", "nvml_smi.c"), "libnvidia-ml.so.1"), (cuda, "libcuda.so.1")):
        options = ["-shared", "-fPIC", "-Wall", "-isystem", headers, "-o", Path(folder.name) / library]
        subprocess.run([compiler, *options, *(SOURCES / each for each in sources)], check=True, timeout=120)
    link = [f"-L{folder.name}", "-l:libcuda.so.1", "-o", Path(folder.name) / "cuda_task"]
    subprocess.run([compiler, "-Wall", SOURCES / "cuda_task.c", *link], check=True, timeout=120)
    return folder
