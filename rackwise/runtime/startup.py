"""What a process needs before its services start, and the error for when they cannot."""

import resource
from contextlib import suppress

_OPEN_FILES = 65_536


class StartupError(Exception):
    """A setting, a port or a state folder cannot be used. The message says which, and nothing was changed."""


def raise_open_file_limit() -> None:
    """Each node has its own connection, and the usual limit is 1,024 open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
