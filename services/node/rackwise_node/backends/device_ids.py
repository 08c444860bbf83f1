"""Device ids that stay the same across restarts, and the PCI addresses that some are derived from."""

import hashlib
import re
import socket
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rackwise_node.backends.facts import DeviceFacts

_VALID_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}")
_PCI_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f])")


def host_identity(machine_id: Path = Path("/etc/machine-id")) -> str:
    """The machine id, which outlives a rename, or else the host name."""
    with suppress(OSError, UnicodeError):
        if identity := machine_id.read_text().strip():
            return identity
    return socket.gethostname()


def pci_address(written: str) -> str:
    """The address as Linux writes it ("0000:3b:00.0"), or empty if it is none."""
    match = _PCI_ADDRESS.fullmatch(written.strip().lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else ""


def with_stable_ids(devices: Sequence[DeviceFacts], host: str) -> tuple[DeviceFacts, ...]:
    """Replace each id that is missing, malformed or shared with one derived from host and PCI address."""
    # Hashed, because a machine id is not meant to leave its host.
    host_digest = hashlib.sha256(f"rackwise:{host}".encode()).hexdigest()[:12]
    claims = Counter(device.uuid for device in devices)
    taken = {uuid for uuid, count in claims.items() if count == 1 and _VALID_ID.fullmatch(uuid)}
    kept = frozenset(taken)
    named = []
    for position, device in enumerate(devices):
        uuid = device.uuid
        if uuid not in kept:
            uuid = f"{device.vendor}-{host_digest}-{device.pci_address or position}"
            while uuid in taken:  # Partitions of one card can share its address.
                uuid += f"-{position}"
            taken.add(uuid)
        named.append(replace(device, uuid=uuid))
    return tuple(named)
