"""Finds an image's forward-compatibility libraries, with which a newer CUDA runs on the host's older driver."""

import json
import re
import struct
from contextlib import suppress
from typing import BinaryIO

from rackwise_node.containers.root_folder import RootFolder

_FOLDER = "/usr/local/cuda/compat"
_MAX_NAMES = 256
_MAX_NOTE_BYTES = 1 << 16
_SECTION = struct.Struct("<4xI16xQQ24x")  # Type, offset and size.
_NOTE_SECTION = 7


def compat_libraries(root: RootFolder, series: int) -> dict[str, str]:
    """Paths by name. There are none unless the image's are newer than that series of the driver, and work with it."""
    with suppress(OSError, ValueError, TypeError, OverflowError, RecursionError, struct.error):
        names = [each for each in root.names_in(_FOLDER) if re.fullmatch(r"lib[\w-]+\.so[.0-9]*", each, re.ASCII)]
        (cuda,) = (found for each in names if (found := re.fullmatch(r"libcuda\.so\.([0-9]+)(\.[0-9]+)+", each)))
        if int(cuda[1]) > series and "libcuda.so.1" in names and len(names) <= _MAX_NAMES:
            with root.open(f"{_FOLDER}/{cuda[0]}") as library:
                if (supported := _supported_series(library)) is None or series in supported:
                    return {name: f"{_FOLDER}/{name}" for name in names}
    return {}


def _supported_series(library: BinaryIO) -> list[int] | None:
    """Newer releases list them in an ELF note of JSON. On any other series, CUDA fails with error 803."""
    magic, table, count = struct.unpack("<4s36xQ12xH2x", library.read(64))
    if magic != b"\x7fELF":
        raise ValueError
    library.seek(table)
    notes = [each for each in _SECTION.iter_unpack(library.read(count * _SECTION.size)) if each[0] == _NOTE_SECTION]
    for _, offset, size in notes[:_MAX_NAMES]:
        library.seek(offset)
        if found := re.match(rb"(?s).{12}NVIDIA Corporation\0+(\{.*\})", library.read(min(size, _MAX_NOTE_BYTES))):
            return json.loads(found[1]).get("Driver") or None
    return None
