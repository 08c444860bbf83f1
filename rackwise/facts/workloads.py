"""What may be run through Execute. The scheduler and the node both check it."""

import re
from typing import TYPE_CHECKING

from rackwise.errors import invalid_field
from rackwise.facts.job_secrets import MAX_SECRET_BYTES, MAX_SECRETS
from rackwise.facts.names import check_count, check_range, check_text, quoted

if TYPE_CHECKING:
    from rackwise.v1.execute_pb2 import TerminalSize, Workload

MAX_WORKLOAD_BYTES = 256 << 10
MAX_SCRIPT_BYTES = 1 << 20
MAX_KEPT_OUTPUT_BYTES = 256 << 10
"""Of each attempt of a submitted job, by the control plane. Its shards divide it, but each has at least the next."""
LEAST_KEPT_OUTPUT_BYTES = 16 << 10
MAX_WORD_BYTES = 100_000  # Linux takes no argument or variable above 128 KiB.
MAX_PORTS = MAX_MOUNTS = 32
FIRST_HOST_PORT = 1024
LAST_PORT = 65535
MAX_INPUT_PIECE_BYTES = 256 << 10
MAX_PORT_PIECE_BYTES = 64 << 10
MAX_CONNECTIONS_PER_JOB = 128
"""Forwarded connections, on each of its nodes."""
MAIN_EXECUTION = "main"
SIGNALS = ("HUP", "INT", "QUIT", "TERM", "KILL", "USR1", "USR2")

_SEAL_BYTES = 4096  # More than sealing adds to a secret.
_MAX_TERMINAL_SIDE = 65535
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_IMAGE = re.compile(r"[a-z0-9][A-Za-z0-9._/:@-]{0,510}")
# Podman would read these from the node's own files.
_TRANSPORTS = (
    "atomic",
    "containers-storage",
    "dir",
    "docker-archive",
    "docker-daemon",
    "oci",
    "oci-archive",
    "ostree",
    "sif",
    "tarball",
)


def check_image(field: str, image: str) -> None:
    if not _IMAGE.fullmatch(image) or (":" in image and image.partition(":")[0] in _TRANSPORTS):
        raise invalid_field(field, f"is {quoted(image)}, which is not the name of an image in a registry")


def check_workload(workload: "Workload", nodes: int, *, is_submitted: bool = False) -> None:
    _check_script(workload)
    _check_escrow(workload, is_submitted=is_submitted)
    apart_bytes = len(workload.script) + sum(map(len, workload.escrowed_secrets.values()))
    if (size := workload.ByteSize() - apart_bytes) > MAX_WORKLOAD_BYTES:
        raise invalid_field("workload", f"has {size} bytes; the limit is {MAX_WORKLOAD_BYTES}")
    if workload.image:
        check_image("workload.image", workload.image)
    elif not (workload.command and workload.command[0]):
        raise invalid_field("workload.command", "is required without an image")
    elif workload.ports or workload.mounts:
        raise invalid_field("workload.image", "is required for ports and mounts")
    for name in workload.environment:
        if not _VARIABLE.fullmatch(name) or name.startswith("RACKWISE_"):
            raise invalid_field(
                "workload.environment", f"has {quoted(name)}, which is no name, or is one of Rackwise's"
            )
    for word in (*workload.command, *workload.environment.values()):
        if "\0" in word or len(word.encode()) > MAX_WORD_BYTES:
            raise invalid_field("workload", f"has an argument or value with a NUL, or of over {MAX_WORD_BYTES} bytes")
    if workload.working_directory:
        _check_path("workload.working_directory", workload.working_directory)
    if (preferred := workload.preferred_directory) and (not preferred.startswith("/") or "\0" in preferred):
        raise invalid_field("workload.preferred_directory", f"is {quoted(preferred)}, which is no absolute path")
    _check_output_path(workload)
    check_terminal_size("workload.terminal", workload.terminal)
    check_count("workload.mounts", workload.mounts, MAX_MOUNTS)
    for mount in workload.mounts:
        for path in (mount.host_path, mount.container_path):
            _check_path("workload.mounts", path)
    check_count("workload.ports", workload.ports, MAX_PORTS)
    if workload.ports and nodes > 1:
        raise invalid_field(
            "workload.ports", "cannot be given for a job on several nodes, which uses its hosts' network"
        )
    for port in workload.ports:
        check_range("workload.ports.host_port", port.host_port, LAST_PORT, least=FIRST_HOST_PORT)
        check_range("workload.ports.container_port", port.container_port, LAST_PORT, least=1)


def check_terminal_size(field: str, size: "TerminalSize") -> None:
    check_range(f"{field}.rows", size.rows, _MAX_TERMINAL_SIDE)
    check_range(f"{field}.columns", size.columns, _MAX_TERMINAL_SIDE)


def check_piece(field: str, data: bytes, most_bytes: int) -> None:
    if len(data) > most_bytes:
        raise invalid_field(field, f"has {len(data)} bytes; the limit is {most_bytes}")


def _check_script(workload: "Workload") -> None:
    if (size := len(workload.script)) > MAX_SCRIPT_BYTES:
        raise invalid_field("workload.script", f"has {size:,} bytes; the limit is {MAX_SCRIPT_BYTES:,}")
    if workload.script and workload.image:
        raise invalid_field("workload.script", "is only for a command, since an image has its own files")
    last = min(len(workload.command) - 1, 1) if workload.script else 0
    check_range("workload.script_position", workload.script_position, max(last, 0))


def _check_escrow(workload: "Workload", *, is_submitted: bool) -> None:
    if workload.escrowed_secrets and not is_submitted:
        raise invalid_field("workload.escrowed_secrets", "is only for a submission")
    check_count("workload.escrowed_secrets", workload.escrowed_secrets, MAX_SECRETS)
    for sealed in workload.escrowed_secrets.values():
        check_piece("workload.escrowed_secrets", sealed, MAX_SECRET_BYTES + _SEAL_BYTES)


def _check_output_path(workload: "Workload") -> None:
    check_text("workload.output_path", path := workload.output_path)
    if unknown := [each for each in re.findall(r"%.?", path) if each not in ("%j", "%a", "%t", "%r", "%%")]:
        raise invalid_field("workload.output_path", f"has {quoted(unknown[0])}; it knows %j, %a, %t, %r and %%")
    if path and workload.HasField("terminal"):
        raise invalid_field("workload.output_path", "cannot go with a terminal, whose output is never stored")


def _check_path(field: str, path: str) -> None:
    if not (path.startswith("/") and path.isprintable()) or ":" in path:
        raise invalid_field(field, f"has {quoted(path)}, but a path must be absolute, and without a colon")
