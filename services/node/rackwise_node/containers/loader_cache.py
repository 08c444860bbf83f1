"""Adds libraries to the bytes of glibc's `ld.so.cache`.

`ldconfig` will not do. The image's own is a tenant's program, the host's would follow a tenant's links as root, and
either forgets the folders that the image's builder named only on its command line.
"""

import platform
import re
import struct
from collections.abc import Mapping
from typing import NamedTuple

MAX_BYTES = 16 << 20

_MAGIC, _OLD_MAGIC = b"glibc-ld.so.cache1.1", b"ld.so-1.7.0\0"
_HEADER = struct.Struct("=20sIIB3xI12x")  # Magic, entries, bytes of strings, byte order, offset of the extensions.
_ENTRY = struct.Struct("=iIIIQ")
_SECTION = struct.Struct("=IIII")  # Tag, flags, offset, size.
_EXTENSIONS_MAGIC, _HWCAPS_TAG = 0xEAA42174, 1
_NATIVE = {"x86_64": 0x0303, "aarch64": 0x0A03, "ppc64le": 0x0503}  # An entry's flags: glibc's ELF, and its ABI.


class _Entry(NamedTuple):
    flags: int
    name: bytes
    path: bytes
    os_version: int = 0
    hwcap: int = 0


class _Strings:
    """Reads a cache's strings. Entries can share one, so their sum needs a limit of its own."""

    def __init__(self, table: bytes) -> None:
        self._table, self._left = table, MAX_BYTES

    def at(self, offset: int) -> bytes:
        string = self._table[offset : self._table.index(0, offset, offset + self._left)]
        self._left -= len(string) + 1
        return string


def with_libraries(cache: bytes, paths: Mapping[str, str]) -> bytes:
    """`paths` are by the names that they are loaded by, and replace any of those names. Raises ValueError."""
    if (flags := _NATIVE.get(platform.machine())) is None:
        raise ValueError(f"its flags for {platform.machine()} are not known")
    try:
        entries, hwcaps, byte_order = _parsed(cache)
    except (struct.error, ValueError):
        raise ValueError("it is damaged, too large, or not in glibc's format") from None
    added = {name.encode(): path.encode() for name, path in paths.items()}
    entries = [each for each in entries if each.flags != flags or each.name not in added]
    entries += [_Entry(flags, name, path) for name, path in added.items()]
    return _written(sorted(entries, key=_order, reverse=True), hwcaps, byte_order)


def _order(entry: _Entry) -> bytes:
    """The loader bisects the names, in which a number counts by its value, and goes after any other character."""
    return re.sub(rb"0*([0-9]+)", lambda number: b"\xff%c%s" % (min(len(number[1]), 255), number[1]), entry.name)


def _parsed(cache: bytes) -> tuple[list[_Entry], list[bytes], int]:
    start = 0
    if cache.startswith(_OLD_MAGIC):  # Before glibc 2.32, a table in an older format comes first.
        start = (16 + 12 * struct.unpack_from("=I", cache, 12)[0] + 7) & ~7
    magic, count, _, byte_order, extensions = _HEADER.unpack_from(cache, start)
    first = start + _HEADER.size
    if magic != _MAGIC or first + count * _ENTRY.size > len(cache):
        raise ValueError
    strings = _Strings(cache[start:])
    entries = [
        _Entry(flags, strings.at(name), strings.at(path), *rest)
        for flags, name, path, *rest in _ENTRY.iter_unpack(cache[first : first + count * _ENTRY.size])
    ]
    hwcaps = []  # The subfolders of builds for newer CPUs, which entries name by their position here.
    for position in range(struct.unpack_from("=II", cache, extensions)[1] if extensions else 0):
        tag, _, offset, size = _SECTION.unpack_from(cache, extensions + 8 + position * _SECTION.size)
        if tag == _HWCAPS_TAG:
            hwcaps = [strings.at(each) for (each,) in struct.iter_unpack("=I", cache[offset : offset + size])]
    return entries, hwcaps, byte_order


def _written(entries: list[_Entry], hwcaps: list[bytes], byte_order: int) -> bytes:
    strings, first = bytearray(), _HEADER.size + len(entries) * _ENTRY.size

    def stored(string: bytes) -> int:
        offset = first + len(strings)
        strings.extend(string + b"\0")
        return offset

    table = b"".join(
        _ENTRY.pack(each.flags, stored(each.name), stored(each.path), each.os_version, each.hwcap) for each in entries
    )
    subfolders = struct.pack(f"={len(hwcaps)}I", *map(stored, hwcaps))
    strings.extend(bytes(-len(strings) % 4))
    extensions = first + len(strings)
    section = _SECTION.pack(_HWCAPS_TAG, 0, extensions + 8 + _SECTION.size, len(subfolders))
    header = _HEADER.pack(_MAGIC, len(entries), len(strings), byte_order, extensions)
    return header + table + strings + struct.pack("=II", _EXTENSIONS_MAGIC, 1) + section + subfolders
