"""What a plugin may answer. A bad answer fails that plugin alone, and never the node's report or a container's spec."""

import re
from pathlib import Path

from rackwise import limits
from rackwise.errors import invalid_field
from rackwise.facts.names import check_count, check_name, check_range, check_text, quoted
from rackwise.facts.runtimes import MAX_RUNTIMES_PER_DEVICE, parse_runtime
from rackwise.v1 import plugin_pb2 as pb

MAX_DEVICES = 32
MAX_ID_CHARS = 40
MAX_ENTRIES = 128
MAX_VALUE_BYTES = 4096

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def check_status(status: pb.GetPluginStatusResponse) -> None:
    check_count("devices", status.devices, MAX_DEVICES)
    seen = set()
    for index, device in enumerate(status.devices):
        check_device(f"devices[{index}]", device)
        if device.id in seen:
            raise invalid_field(f"devices[{index}].id", f"repeats {device.id}")
        seen.add(device.id)


def check_device(field: str, device: pb.PluginDevice) -> None:
    for name in ("id", "kind", "vendor"):
        check_name(f"{field}.{name}", text := getattr(device, name))
        check_text(f"{field}.{name}", text, MAX_ID_CHARS)
        if name != "id" and text != text.lower():
            raise invalid_field(f"{field}.{name}", f"is {quoted(text)}, but must be in lower case")
    check_text(f"{field}.model", device.model, limits.MAX_NAME_CHARS)
    check_count(f"{field}.runtimes", device.runtimes, MAX_RUNTIMES_PER_DEVICE)
    for runtime in device.runtimes:
        parse_runtime(f"{field}.runtimes", runtime)
    if not device.runtimes and device.kind != "gpu":
        raise invalid_field(f"{field}.runtimes", "is empty, so no job could ask for it")
    check_count(f"{field}.device_nodes", device.device_nodes, MAX_ENTRIES)
    for path in device.device_nodes:
        check_path(f"{field}.device_nodes", path)
    if device.HasField("memory_mib"):
        check_range(f"{field}.memory_mib", device.memory_mib, limits.MAX_DEVICE_MEMORY_MIB, least=1)
    if device.HasField("power_limit_watts"):
        check_range(f"{field}.power_limit_watts", device.power_limit_watts, limits.MAX_NODE_WATTS, least=1)


def check_prepared(prepared: pb.PrepareResponse) -> None:
    check_count("environment", prepared.environment, MAX_ENTRIES)
    for name, value in prepared.environment.items():
        check_variable("environment", name, value)
    for field, paths in (("device_nodes", prepared.device_nodes), ("mounts", prepared.mounts)):
        check_count(field, paths, MAX_ENTRIES)
        for each in paths:
            for path in (each.host_path, each.container_path or each.host_path):
                check_path(field, path)
            _check_exists(field, Path(each.host_path))


def check_variable(field: str, name: str, value: str) -> None:
    if not VARIABLE_NAME.fullmatch(name) or name.startswith("RACKWISE_"):
        raise invalid_field(field, f"has {quoted(name)}, which is no variable's name, or is one of Rackwise's own")
    check_text(f"{field}[{name}]", value, MAX_VALUE_BYTES)


def check_path(field: str, path: str) -> None:
    check_text(field, path, MAX_VALUE_BYTES)
    if not path.startswith("/") or ".." in Path(path).parts:
        raise invalid_field(field, f"has {quoted(path)}, but a path must be absolute, without ..")


def _check_exists(field: str, path: Path) -> None:
    try:
        path.stat()
    except OSError as error:
        raise invalid_field(field, f"has {path}, which cannot be reached: {error.strerror}") from None
    if field == "device_nodes" and not (path.is_char_device() or path.is_block_device()):
        raise invalid_field(field, f"has {path}, which is no device node")
