"""Reads a text file however an editor or a spreadsheet saved it."""

import codecs
import re
from pathlib import Path

from rackwise.errors import InvalidArgumentError

MAX_FILE_BYTES = 64 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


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
    marked = next((encoding for mark, encoding in _MARKS if content.startswith(mark)), None)
    for encoding in [marked] if marked else ["utf-8", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            return re.sub(r"\r+\n?", "\n", text).removesuffix("\x1a")
    raise file_error(path, None, "is not text; save it as UTF-8")
