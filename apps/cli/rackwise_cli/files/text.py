"""Reads a text file however an editor or a spreadsheet saved it."""

import re
from pathlib import Path

from rackwise.errors import InvalidArgumentError
from rackwise.text import decode_text

MAX_FILE_BYTES = 64 << 20


def file_error(path: Path, line: int | None, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{path}{f', line {line}' if line else ''}: {problem}")


def read_text(path: Path, most_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise file_error(path, None, f"cannot be read: {error.strerror}") from None
    if len(content) > most_bytes:
        raise file_error(path, None, f"is larger than the limit of {most_bytes >> 20} MiB")
    if "\0" in (text := decode_text(content)):
        raise file_error(path, None, "is not text; save it as UTF-8")
    return re.sub(r"\r+\n?", "\n", text).removesuffix("\x1a")
