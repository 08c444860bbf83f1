"""A container's files, reached from the host. Its links are a tenant's, so none may lead out of it."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

_MAX_LINKS = 40


class RootFolder:
    """Takes paths as the container would. Each method raises OSError."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def names_in(self, folder: str) -> list[str]:
        with self._found(folder) as found:
            return [each.name for each in _path_of(found).iterdir()]

    def open(self, path: str) -> BinaryIO:
        with self._found(path) as found:
            if not stat.S_ISREG(os.fstat(found).st_mode):  # Opening a device or a pipe could act, or hang.
                raise OSError(errno.EINVAL, "not a regular file", path)
            return _path_of(found).open("rb")

    def replace(self, path: str, content: bytes) -> None:
        """A link at `path` is itself replaced."""
        folder, _, name = path.rpartition("/")
        with self._found(folder) as found:
            draft, owner = _path_of(found) / f".{secrets.token_hex(8)}", os.fstat(found)
            try:
                with draft.open("xb") as file:
                    file.write(content)
                    os.fchmod(file.fileno(), 0o644)
                    os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
                draft.replace(draft.with_name(name))
            finally:
                draft.unlink(missing_ok=True)

    @contextmanager
    def _found(self, path: str) -> Iterator[int]:
        """Walks by descriptors, so that a link which changes meanwhile leads nowhere else."""
        with ExitStack() as opened:
            opened.callback(os.close, root := os.open(self._path, os.O_PATH | os.O_DIRECTORY))
            walked, left, links = [root], path.split("/"), 0
            while left:
                if (name := left.pop(0)) == "..":
                    walked = walked[:-1] or walked
                elif name not in ("", "."):
                    opened.callback(os.close, step := os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=walked[-1]))
                    if not stat.S_ISLNK(os.fstat(step).st_mode):
                        walked.append(step)
                    elif (links := links + 1) > _MAX_LINKS:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                    else:
                        target = os.readlink("", dir_fd=step)
                        walked, left = [root] if target.startswith("/") else walked, target.split("/") + left
            yield walked[-1]


def _path_of(descriptor: int) -> Path:
    return Path(f"/proc/self/fd/{descriptor}")
