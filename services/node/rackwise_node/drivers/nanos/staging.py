"""Stages a folder from which `ops` builds a Nanos unikernel that can use an NVIDIA card."""

import json
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from rackwise.errors import FailedPreconditionError, InvalidArgumentError
from rackwise_node.drivers.nanos.versions import Version, check_versions, firmware_for, mismatch

KLIB = "gpu_nvidia"

_VERSION = r"[0-9]{3}\.[0-9]+(?:\.[0-9]+)?"
_LIBRARY_FOLDER = "lib/x86_64-linux-gnu"
# By the names that programs load them by. Only the first is required.
_LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-ptxjitcompiler.so.1", "libnvidia-nvvm.so.4")
# The driver's libraries need these, which `ops` does not find, since the program loads the driver only as it runs.
_SYSTEM_LIBRARIES = ("libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1")


class Target(StrEnum):
    ONPREM = "onprem"
    GCP = "gcp"
    AWS = "aws"


@dataclass(frozen=True, slots=True)
class Unikernel:
    program: Path
    klib: Path  # The file, or the source tree that it was built in.
    driver: Path
    cuda: Version
    target: Target
    cards: Sequence[tuple[str, str]]  # Each one's name, and its architecture if that is known.
    arguments: Sequence[str] = ()
    memory_mib: int = 2048
    cloud: Mapping[str, str] = field(default_factory=dict)  # CloudConfig.


def files_of(unikernel: Unikernel) -> dict[str, Path]:
    """By their places in the staged folder. Raises on any mismatch, and writes nothing."""
    if not unikernel.program.is_file():
        raise InvalidArgumentError(f"the program {unikernel.program} is not a file")
    if unikernel.program.name in ("klibs", "nvidia", "lib", "config.json"):
        raise InvalidArgumentError(f"the program cannot be named {unikernel.program.name}, which the folder needs")
    klib, driver = _klib_file(unikernel.klib), _driver_version(unikernel.driver)
    check_versions(_klib_version(klib), driver, unikernel.cuda)
    files = {unikernel.program.name: unikernel.program, f"klibs/{KLIB}": klib}
    for card, architecture in unikernel.cards:
        for name in firmware_for(card, driver, architecture):
            if not (firmware := unikernel.driver / "firmware" / name).is_file():
                raise mismatch("FIRMWARE_MISSING", f"{card} needs {firmware}, which is not there")
            files[f"nvidia/{driver}/{name}"] = firmware
    for name in _LIBRARIES:
        if (library := unikernel.driver / f"{name.rpartition('.')[0]}.{driver}").is_file():
            files[f"{_LIBRARY_FOLDER}/{name}"] = library
    # Copied, and not named in `Files`, since releases of `ops` differ in where they look for an absolute path.
    for name in _SYSTEM_LIBRARIES:
        if (library := Path("/", _LIBRARY_FOLDER, name)).is_file():
            files[f"{_LIBRARY_FOLDER}/{name}"] = library
    return files


def stage(unikernel: Unikernel, folder: Path) -> None:
    """The folder appears whole or not at all."""
    files, draft = files_of(unikernel), folder.with_name(f".{folder.name}.partial")
    try:
        shutil.rmtree(draft, ignore_errors=True)
        for place, source in files.items():
            (draft / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, draft / place)
        (draft / "config.json").write_text(json.dumps(_config(unikernel, folder), indent=2) + "\n")
        draft.replace(folder)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        raise FailedPreconditionError(f"cannot stage {folder}: {error.strerror}") from None


def commands(unikernel: Unikernel, folder: Path, environment: Mapping[str, str]) -> list[str]:
    program, options = f"./{unikernel.program.name}", ["-c", "config.json"]
    if unikernel.target is Target.ONPREM:
        lines = [["env", *(f"{name}={value}" for name, value in environment.items()), "ops", "run", program, *options]]
    else:
        image = re.sub(r"[^a-z0-9]+", "-", f"nanos-{unikernel.program.stem.lower()}").strip("-")
        options += ["-t", unikernel.target.value]
        lines = [
            ["ops", "image", "create", program, "-i", image, *options],
            ["ops", "instance", "create", image, *options],
        ]
    return list(map(shlex.join, (["cd", str(folder)], *lines)))


def _config(unikernel: Unikernel, folder: Path) -> dict[str, Any]:
    run: dict[str, Any] = {"Memory": f"{unikernel.memory_mib}M"}
    if unikernel.target is not Target.AWS:  # Where the flavour alone decides.
        run["GPUs"] = len(unikernel.cards)
    if unikernel.target is Target.GCP:
        run["GPUType"] = unikernel.cards[0][0]
    config = {
        "Args": list(unikernel.arguments),
        "KlibDir": str(folder / "klibs"),
        "Klibs": [KLIB],
        "Dirs": ["nvidia", "lib"],
        "RunConfig": run,
    }
    return config | ({"CloudConfig": dict(unikernel.cloud)} if unikernel.cloud else {})


def _klib_file(path: Path) -> Path:
    for candidate in (path, path / KLIB, path / "kernel-open/_out/Nanos_x86_64" / KLIB):
        if candidate.is_file():
            return candidate.resolve()
    raise mismatch("KLIB_MISSING", f"{path} is not the {KLIB} klib, nor a tree in which it has been built")


def _klib_version(klib: Path) -> str:
    """The driver names its firmware by its version, so the file itself says what it was built from."""
    if found := re.search(rf"nvidia/({_VERSION})/gsp".encode(), klib.read_bytes()):
        return found[1].decode()
    for folder in klib.parents[:4]:
        text = (folder / "version.mk").read_text(errors="replace") if (folder / "version.mk").is_file() else ""
        if declared := re.search(rf"(?m)^\s*NVIDIA_VERSION\s*[:?]?=\s*({_VERSION})", text):
            return declared[1]
    raise mismatch("KLIB_VERSION_UNKNOWN", f"{klib} does not show its driver's version: put its version.mk beside it")


def _driver_version(folder: Path) -> str:
    names = (path.name.removeprefix("libcuda.so.") for path in folder.glob("libcuda.so.*"))
    if len(versions := sorted(name for name in names if re.fullmatch(_VERSION, name))) > 1:
        raise mismatch("SEVERAL_DRIVERS", f"{folder} holds the libraries of drivers {' and '.join(versions)}")
    if not versions:
        raise mismatch(
            "NO_DRIVER", f"{folder} has no libcuda.so.VERSION: give what NVIDIA's .run file extracts with -x"
        )
    return versions[0]
