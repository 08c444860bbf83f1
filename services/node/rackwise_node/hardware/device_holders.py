"""Finds the processes that have a device open, for which an unbind would wait in the kernel."""

import time
from contextlib import suppress
from pathlib import Path

from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.tool_output import printable
from rackwise_node.cgroups.device_numbers import Numbers, of_files

WAIT_SECONDS = 10.0

_LOOK_SECONDS = 0.2
_MOST_NAMED = 8


def wait_until_closed(nodes: Numbers) -> None:
    """Raises, and names the holders, if any is left after `WAIT_SECONDS`."""
    deadline = time.monotonic() + WAIT_SECONDS
    while nodes and (holders := [each for each in Path("/proc").glob("[0-9]*") if _holds(each, nodes)]):
        if time.monotonic() >= deadline:
            names = ", ".join(map(_named, holders[:_MOST_NAMED])) + " and others" * (len(holders) > _MOST_NAMED)
            raise BackendError(f"it cannot leave its driver, since it is held open by {names}")
        time.sleep(_LOOK_SECONDS)


def _holds(process: Path, nodes: Numbers) -> bool:
    """By number, since a container has its own files for them."""
    with suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            # The name is read first, since asking about a file on a dead network disk would hang.
            with suppress(OSError):
                if "dev" in descriptor.readlink().parts and of_files([descriptor]) & nodes:
                    return True
    return False


def _named(process: Path) -> str:
    with suppress(OSError):
        return f"{printable((process / 'comm').read_text(errors='replace'))} (process {process.name})"
    return f"process {process.name}"
