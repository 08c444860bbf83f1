"""The lock that makes one process the only writer of a service's state."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rackwise.runtime.startup import StartupError


@contextmanager
def lock_state(folder: Path, service: str) -> Iterator[None]:
    """The kernel drops the lock when its process dies, so a crash never leaves a stale one."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / f"{service}.lock").open("a+")
    except FileExistsError:
        raise StartupError(f"cannot use the state folder {folder}: it is a file") from None
    except OSError as error:
        raise StartupError(f"cannot use the state folder {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise StartupError(
                f"the state folder {folder} is in use by the {service} service of process {lock.read().strip()}. "
                "Stop it, or choose another folder with --state."
            ) from None
        lock.truncate(0)
        lock.write(f"{os.getpid()}\n")
        lock.flush()
        yield
