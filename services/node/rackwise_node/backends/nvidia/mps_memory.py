"""A /dev/shm for one MPS daemon and its clients alone. The link `shm` in the daemon's folder leads to it.

It is a folder in the host's /dev/shm and not a mount, so that engines and the kubelet see it even if this service has
mounts of its own. Run as a program, this module starts a command with such a folder in place of /dev/shm.
"""

import os
import secrets
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from rackwise_node.backends.interface import BackendError
from rackwise_node.supervisor import linux

HOSTS = Path("/dev/shm")


def make(daemon_folder: Path) -> Path:
    """Returns the one that the daemon has already, if any. Only root can pass the folder above it."""
    if own := _existing(daemon_folder):
        return own
    link, own = daemon_folder / "shm", HOSTS / f"rackwise-mps-{secrets.token_hex(8)}" / "files"
    try:
        make_open_folder(daemon_folder)
        link.unlink(missing_ok=True)
        own.parent.mkdir(mode=0o700)
        own.mkdir()
        own.chmod(0o1777)
        link.symlink_to(own)
    except OSError as error:
        raise BackendError(f"cannot make {error.filename}: {error.strerror}") from None
    return own


def remove(daemon_folder: Path) -> None:
    if own := _existing(daemon_folder):
        shutil.rmtree(own.parent, ignore_errors=True)
    with suppress(OSError):
        (daemon_folder / "shm").unlink()


def launcher(daemon_folder: Path) -> list[str]:
    """What goes before the daemon's command; nothing for one that has the host's /dev/shm."""
    link = daemon_folder / "shm"
    return [sys.executable, "-P", "-m", __name__, str(link)] if link.is_symlink() else []


def make_open_folder(folder: Path) -> None:
    """Open to all whatever the umask: a client that cannot reach its daemon silently runs without its limits."""
    for each in (*folder.parents[::-1], folder):
        if not each.exists():
            each.mkdir(exist_ok=True)
            each.chmod(0o755)


def _existing(daemon_folder: Path) -> Path | None:
    """A reboot empties /dev/shm, and anyone who saw the link can then make a folder of that name."""
    with suppress(OSError):
        own = (daemon_folder / "shm").readlink()
        if own.parent.lstat().st_uid == os.geteuid() and own.is_dir():
            return own
    return None


def _main(own: str, *command: str) -> None:
    try:
        linux.unshare(linux.CLONE_NEWNS)
        linux.mount("none", "/", linux.MS_REC | linux.MS_SLAVE)  # Or the next mount would reach the host.
        linux.mount(own, str(HOSTS), linux.MS_BIND)
        os.execv(command[0], command)
    except OSError as error:
        sys.exit(f"it cannot be given a /dev/shm of its own: {error.strerror}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
