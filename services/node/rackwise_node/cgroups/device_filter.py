"""Holds a control group to a list of device rules, with a BPF program. The numbers are those of linux/bpf.h.

The kernel keeps an attached program for as long as its group exists, so the filter outlives the service.
"""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from rackwise_node.cgroups.device_rules import DeviceRule

MAX_RULES = 2048

_SYSCALLS = {"x86_64": 321, "aarch64": 280}
_PROG_LOAD, _PROG_ATTACH, _PROG_GET_FD_BY_ID, _PROG_QUERY = 5, 8, 13, 16
_PROGRAM_TYPE, _ATTACH_TYPE = 15, 6  # BPF_PROG_TYPE_CGROUP_DEVICE and BPF_CGROUP_DEVICE.
# With ALLOW_MULTI a program further down, such as a container's, can refuse more but never allow more.
_ALLOW_MULTI, _REPLACE = 2, 4
_MAX_ATTACHED = 64  # The kernel's limit for one group.
_ATTRIBUTES_BYTES = 256  # The kernel writes answers past the fields that it is given.

_LOAD_WORD, _AND, _SET, _SKIP_UNLESS_EQUAL, _EXIT = 0x61, 0x57, 0xB7, 0x55, 0x95
_RESULT, _CONTEXT, _SCRATCH = 0, 1, 2  # Registers.
_ACCESS_AND_TYPE, _MAJOR, _MINOR = 0, 4, 8  # Offsets in struct bpf_cgroup_dev_ctx.
_TYPE_BITS, _BLOCK, _CHARACTER = 0xFFFF, 1, 2
_READ_OR_WRITE_BITS = (2 | 4) << 16
_ALL_BITS = -1


def attach(group: Path, rules: Sequence[DeviceRule]) -> None:
    """Takes the place of the group's earlier filter in one step. Files that are open stay open. Raises OSError."""
    if len(rules) > MAX_RULES:
        raise OSError(errno.E2BIG, f"it has {len(rules)} rules, and the limit is {MAX_RULES}")
    with ExitStack() as opened:

        def closing(descriptor: int) -> int:
            opened.callback(os.close, descriptor)
            return descriptor

        target = closing(os.open(group, os.O_RDONLY | os.O_DIRECTORY))
        program = closing(_load(_program(rules)))
        flags, earlier = _ALLOW_MULTI, 0
        if earlier_id := _first_attached(target):
            flags, earlier = flags | _REPLACE, closing(_bpf(_PROG_GET_FD_BY_ID, "I", earlier_id))
        _bpf(_PROG_ATTACH, "5I", target, program, _ATTACH_TYPE, flags, earlier)


def _program(rules: Sequence[DeviceRule]) -> bytes:
    # Making a node, or asking whether it exists, opens nothing. Container runtimes do both.
    code = _answer_if([(_ACCESS_AND_TYPE, _READ_OR_WRITE_BITS, 0)], allows=True)
    for rule in rules:
        number = rule.number
        tests = [(_ACCESS_AND_TYPE, _TYPE_BITS, _BLOCK if number.block else _CHARACTER)]
        tests += [(_MAJOR, _ALL_BITS, number.major)]
        tests += [] if number.minor is None else [(_MINOR, _ALL_BITS, number.minor)]
        code += _answer_if(tests, allows=rule.allows)
    code += _answer_if([(_ACCESS_AND_TYPE, _TYPE_BITS, _BLOCK)], allows=True)
    return b"".join(code + _answer_if([], allows=False))


def _answer_if(tests: Sequence[tuple[int, int, int]], *, allows: bool) -> list[bytes]:
    """Each test is a field, the bits of it that count, and their value.

    Every test loads its field anew, so that the kernel's verifier has one path to follow from each rule to the next.
    """
    code = [_instruction(_SET, _RESULT, value=allows), _instruction(_EXIT, _RESULT)]
    for field, bits, value in reversed(tests):
        code[:0] = (
            _instruction(_LOAD_WORD, _SCRATCH, source=_CONTEXT, offset=field),
            _instruction(_AND, _SCRATCH, value=bits),
            _instruction(_SKIP_UNLESS_EQUAL, _SCRATCH, offset=len(code), value=value),
        )
    return code


def _instruction(operation: int, target: int, *, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", operation, source << 4 | target, offset, value)


def _load(program: bytes) -> int:
    code, no_licence = ctypes.create_string_buffer(program), ctypes.create_string_buffer(b"")
    addresses = ctypes.addressof(code), ctypes.addressof(no_licence)
    return _bpf(_PROG_LOAD, "2I2Q24x16s", _PROGRAM_TYPE, len(program) // 8, *addresses, b"rackwise_device")


def _first_attached(target: int) -> int:
    """The program's id, or 0. The group is a job's, so nothing else attaches one to it."""
    ids = (ctypes.c_uint32 * _MAX_ATTACHED)()
    _bpf(_PROG_QUERY, "2I8xQI", target, _ATTACH_TYPE, ctypes.addressof(ids), len(ids))
    return int(ids[0])


def _bpf(command: int, layout: str, *fields: int | bytes) -> int:
    if (syscall := _SYSCALLS.get(platform.machine())) is None:
        raise OSError(errno.ENOSYS, f"only x86-64 and arm64 are supported, and this host is {platform.machine()}")
    attributes = ctypes.create_string_buffer(struct.pack(f"<{layout}", *fields), _ATTRIBUTES_BYTES)
    call = ctypes.CDLL(None, use_errno=True).syscall
    result: int = call(ctypes.c_long(syscall), ctypes.c_long(command), attributes, ctypes.c_long(len(attributes)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
