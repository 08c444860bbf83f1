"""CDI specs: what a container engine must add to a container for it to use an accelerator."""

import hashlib
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rackwise.errors import FailedPreconditionError
from rackwise_node.backends.handover import DeviceNode, Mount, Needs, host_node, together
from rackwise_node.backends.nvidia.driver_files import IMAGE_FOLDERS
from rackwise_node.runner.shard import Prepared

KIND = "rackwise.io/accel"
HOOK_SECONDS = 300

_VERSION = "0.5.0"  # The first with hostPath, and the last that podman 4.3 reads.
_LIBRARY_HOOK = (sys.executable, "-P", "-m", f"{__package__}.library_hook")
_LIBRARY_HOOK_SECONDS = 60
_LISTS = ("RACKWISE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# NVIDIA's own runtime, where it is the engine's default, would otherwise add every card that an image asks for.
_NO_OTHER_CARDS = {"NVIDIA_VISIBLE_DEVICES": "void"}


def needs_of(shards: Sequence[Prepared], root: Path) -> Needs:
    """Of the one or two allocations of a container."""
    parts = [each.needs for each in shards]
    lists = {
        name: ",".join(filter(None, values))
        for name in _LISTS
        if (values := [part.environment[name] for part in parts if name in part.environment])
    }
    rdma = rdma_nodes(root) if any(each.assigned.job.nodes > 1 for each in shards) else ()
    with_cards = [each for each in shards if each.needs.environment.get("CUDA_VISIBLE_DEVICES")]
    shim = with_cards[0].shim if len(with_cards) == 1 else Needs()  # It would hide the other allocation's cards.
    return together([*parts, shim, Needs(lists | _NO_OTHER_CARDS, rdma)])


def rdma_nodes(root: Path) -> tuple[DeviceNode, ...]:
    """Without the management nodes, through which a job could change the fabric."""
    names = (path.name for pattern in ("uverbs*", "rdma_cm") for path in (root / "dev/infiniband").glob(pattern))
    return tuple(host_node(root, f"/dev/infiniband/{name}") for name in sorted(names))


def digest_of(needs: Needs) -> str:
    return hashlib.sha256(json.dumps(_edits(needs)).encode()).hexdigest()[:16]


def spec_of(name: str, needs: Needs, hook: Sequence[str]) -> dict[str, Any]:
    arguments = [*hook, name, digest_of(needs)]
    hooks = [_before_start(arguments, HOOK_SECONDS)]
    if cuda := _cuda_library(needs):
        # An MPS client must be of its server's version. The shim, which takes this library's place, names no series.
        series = 0 if "CUDA_MPS_PIPE_DIRECTORY" in needs.environment else cuda.driver_series
        libraries = [each.path for each in needs.mounts if each.path.startswith(f"{IMAGE_FOLDERS[0]}/lib")]
        hooks.append(_before_start([*_LIBRARY_HOOK, str(series), *libraries], _LIBRARY_HOOK_SECONDS))
    device = {"name": name, "containerEdits": {**_edits(needs), "hooks": hooks}}
    return {"cdiVersion": _VERSION, "kind": KIND, "devices": [device]}


def plain_spec(kind: str, name: str, needs: Needs) -> dict[str, Any]:
    """Without a hook, for a runtime that cannot reach this service's program."""
    if _cuda_library(needs):  # Triton would otherwise ask the image's cache of libraries, which only a hook can change.
        needs = together([needs, Needs({"TRITON_LIBCUDA_PATH": IMAGE_FOLDERS[0]})])
    return {"cdiVersion": _VERSION, "kind": kind, "devices": [{"name": name, "containerEdits": _edits(needs)}]}


def spec_path(folder: Path, name: str) -> Path:
    return folder / f"rackwise-{name}.json"


def write_spec(path: Path, spec: dict[str, Any]) -> None:
    text, draft = json.dumps(spec, indent=2), path.with_suffix(".draft")  # Engines read only .json and .yaml.
    with suppress(OSError):
        if path.read_text() == text:
            return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text)
        draft.replace(path)
    except OSError as error:
        raise FailedPreconditionError(f"cannot write {path}: {error.strerror}; see the cdi_folder setting") from None


def _cuda_library(needs: Needs) -> Mount | None:
    return next((each for each in needs.mounts if each.path == f"{IMAGE_FOLDERS[0]}/libcuda.so.1"), None)


def _before_start(command: Sequence[str], timeout_seconds: int) -> dict[str, Any]:
    return {"hookName": "createRuntime", "path": command[0], "args": list(command), "timeout": timeout_seconds}


def _edits(needs: Needs) -> dict[str, Any]:
    return {
        "env": [f"{name}={value}" for name, value in sorted(needs.environment.items())],
        "deviceNodes": list(map(_node, needs.device_nodes)),
        "mounts": list(map(_mount, needs.mounts)),
    }


def _node(node: DeviceNode) -> dict[str, Any]:
    # Open to whichever user the container runs as.
    fields: dict[str, Any] = {"path": node.path, "hostPath": node.host_path, "fileMode": 0o666}
    return fields | ({"type": "c", "major": node.numbers[0], "minor": node.numbers[1]} if node.numbers else {})


def _mount(mount: Mount) -> dict[str, Any]:
    options = ["rw" if mount.writable else "ro", "nosuid", "nodev", "bind"]
    return {"hostPath": mount.host_path, "containerPath": mount.path, "options": options}
