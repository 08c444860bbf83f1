"""The backup file: a zip with a manifest, each store as a SQLite file whatever engine it came from, and the keys."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel, ValidationError

from rackwise import InvalidArgumentError
from rackwise.private_files import replacing
from rackwise.runtime.store.sqlite import sqlite_path
from rackwise_server.suite.stores import MIGRATIONS

FORMAT = 1
_MANIFEST = "manifest.json"
_MAX_SMALL_FILE_BYTES = 1 << 20


class _Head(BaseModel):
    """The part of a backup's manifest that every format has, which is read first."""

    format: int


class Manifest(_Head):
    """A backup's table of contents: when and by which version it was made, and its stores and keys."""

    rackwise: str
    time: datetime
    stores: list[str]
    keys: list[str]
    elsewhere: list[str] | None = None
    """The stores that the place which was saved never had. Any other that the backup lacks is lost."""


@dataclass(frozen=True, slots=True)
class Archive:
    """A backup file that is open for reading."""

    manifest: Manifest
    keys: dict[str, bytes]
    _zip: zipfile.ZipFile

    def extract_stores(self, folder: Path) -> None:
        for store in self.manifest.stores:
            with self._zip.open(f"stores/{store}.db") as source, replacing(sqlite_path(folder, store)) as target:
                shutil.copyfileobj(source, target)


def write_archive(
    path: Path, stores: Mapping[str, Path], keys: Mapping[str, bytes], time: datetime, elsewhere: list[str]
) -> None:
    """`time` is from before the first store was copied, so the backup holds all that had happened by then."""
    manifest = Manifest(
        format=FORMAT,
        rackwise=version("rackwise"),
        time=time,
        stores=list(stores),
        keys=list(keys),
        elsewhere=elsewhere,
    )
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, manifest.model_dump_json(indent=2))
        for name, content in keys.items():
            archive.writestr(f"keys/{name}", content)
        for store, source in stores.items():
            archive.write(source, f"stores/{store}.db")


@contextmanager
def read_archive(path: Path) -> Iterator[Archive]:
    """Each part is checked against its CRC as it is read."""

    def small(name: str) -> bytes:
        if archive.getinfo(name).file_size > _MAX_SMALL_FILE_BYTES:
            raise zipfile.BadZipFile(f"{name} is too large")
        return archive.read(name)

    try:
        file = path.open("rb")
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            is_newer = _Head.model_validate_json(text := small(_MANIFEST)).format > FORMAT
            if is_newer or set((manifest := Manifest.model_validate_json(text)).stores) - set(MIGRATIONS):
                raise InvalidArgumentError(
                    f"{path} was written by a newer Rackwise, and is not restored. Upgrade this one."
                )
            for store in manifest.stores:
                archive.getinfo(f"stores/{store}.db")
            yield Archive(manifest, {name: small(f"keys/{name}") for name in manifest.keys}, archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError, ValidationError) as error:
        cause = "its manifest cannot be read" if isinstance(error, ValidationError) else str(error).strip('"')
        raise InvalidArgumentError(f"{path} is not a whole Rackwise backup: {cause}") from None
