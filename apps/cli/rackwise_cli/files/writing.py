"""Writes a private file whole or not at all, and reports a file that cannot be written as bad input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rackwise import InvalidArgumentError
from rackwise.private_files import replacing


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    with write_errors(path), replacing(path) as file:
        yield file


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidArgumentError(f"cannot write {path}: {error.strerror}") from None
