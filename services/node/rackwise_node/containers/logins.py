"""Gives a pull one tenant's registry logins, and hides the node's own from it."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rackwise.errors import FailedPreconditionError

OTHER_TENANTS = "*"

# Given no entry at all, Docker would look for a credential helper of the host's.
_NO_LOGINS = b'{"auths": {"none.invalid": {}}}'


def logins_of(tenant: str, files: Mapping[str, Path]) -> bytes | None:
    """Read at each use, so that the operator can change them without a restart."""
    if (path := files.get(tenant, files.get(OTHER_TENANTS))) is None:
        return None
    try:
        return path.read_bytes()
    except OSError as error:
        raise FailedPreconditionError(
            f"cannot read the registry logins of tenant {tenant} (registry_logins): {error.strerror}"
        ) from None


@contextmanager
def environment_with(logins: bytes | None) -> Iterator[dict[str, str]]:
    """The engine's environment. Podman tries every usual place after the file that it is given, so each is moved."""
    home = Path.home()
    with tempfile.TemporaryDirectory(prefix="rackwise-pull-") as name:
        folder = Path(name)
        (folder / "config.json").write_bytes(logins or _NO_LOGINS)
        (folder / ".config/containers").mkdir(parents=True)
        for each in Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "containers").glob("*"):
            if each.name != "auth.json":
                (folder / ".config/containers" / each.name).symlink_to(each)
        moved = {
            "REGISTRY_AUTH_FILE": str(folder / "config.json"),
            "DOCKER_CONFIG": name,
            "XDG_CONFIG_HOME": str(folder / ".config"),
        }
        if (home / ".dockercfg").exists():  # No variable of its own moves this one.
            moved |= {"HOME": name, "XDG_DATA_HOME": os.environ.get("XDG_DATA_HOME") or str(home / ".local/share")}
        yield {key: value for key, value in os.environ.items() if key != "DOCKER_AUTH_CONFIG"} | moved
