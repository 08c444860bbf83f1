"""What commands print: tables for people, protobuf JSON for programs. Names are never read as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC
from enum import StrEnum
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

UNKNOWN = "-"


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


def print_json(message: Message, *, one_line: bool = False, always: Sequence[str] = ()) -> None:
    """`always` names lists to print even when empty, which protobuf JSON would leave out."""
    content: dict[str, object] = {name: [] for name in always} | MessageToDict(message)
    print(json.dumps(content, indent=None if one_line else 2, ensure_ascii=False), flush=True)


def show(output: Format, message: Message, text: str) -> None:
    if output is Format.JSON:
        print_json(message)
    else:
        print(text)


def show_list(
    output: Format, response: Message, columns: Sequence[str], row: Callable[[Any], Sequence[object]], when_empty: str
) -> None:
    """For a response whose first field is its list. `row` gives the cells of one entry."""
    listed = response.DESCRIPTOR.fields[0]
    if output is Format.JSON:
        print_json(response, always=[listed.json_name])
    else:
        print_table(columns, map(row, getattr(response, listed.name)), when_empty)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], when_empty: str = "") -> None:
    """Plain padded columns that are never cut, so that ids can be copied and lines can be piped."""
    cells = [[printable(str(cell)) if cell != "" else UNKNOWN for cell in row] for row in rows]
    if not cells:
        print(when_empty)
        return
    cells.insert(0, [column.upper() for column in columns])
    widths = [max(_width(row[index]) for row in cells) for index in range(len(columns))]
    for row in cells:
        print("  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)).rstrip())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(each if each.isprintable() else "?" for each in text)


def warn(*texts: str) -> None:
    for text in texts:
        print(f"warning: {text}", file=sys.stderr)


def warn_unless_enforced(*, enforced: bool) -> None:
    if not enforced:
        warn("stored, but the scheduler has not confirmed it; it is in force within the staleness limit")


def local_time(time: Timestamp) -> str:
    return time.ToDatetime(UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S") if time.seconds else ""


def optional(message: Message, field: str, describe: Callable[[int], str] = str) -> str:
    return describe(getattr(message, field)) if message.HasField(field) else ""
