"""What names, ids, text and numbers in a request may be. Each check names the field that fails it."""

import re
from collections.abc import Iterable, Mapping, Sized
from difflib import get_close_matches

from rackwise import limits
from rackwise.errors import invalid_field

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._:-]*"
LABEL_KEY_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._/-]*"
# No "/", which joins a domain's path, and none of the punctuation of a selector.
LABEL_VALUE_PATTERN = r"[\w.:+-]+(?: [\w.:+-]+)*"

_NAME = re.compile(NAME_PATTERN)
_LABEL_KEY = re.compile(LABEL_KEY_PATTERN)
_LABEL_VALUE = re.compile(LABEL_VALUE_PATTERN)
_QUOTED_CHARS = 64


def quoted(text: str) -> str:
    """A caller's text, safe and short enough for a message."""
    return repr(text if len(text) <= _QUOTED_CHARS else text[:_QUOTED_CHARS] + "...")


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the known names most like it, if any are."""
    close = get_close_matches(name[: limits.MAX_NAME_CHARS], list(known), n=3)
    return f"; did you mean {' or '.join(close)}?" if close else ""


def check_name(field: str, name: str) -> None:
    if not name:
        raise invalid_field(field, "is required")
    if len(name) > limits.MAX_NAME_CHARS:
        raise invalid_field(field, f"has {len(name)} characters; the limit is {limits.MAX_NAME_CHARS}")
    if not _NAME.fullmatch(name):
        raise invalid_field(
            field, f"is {quoted(name)}, but must start with a letter or digit, and hold only those and . _ : -"
        )


def check_text(field: str, text: str, most_bytes: int = limits.MAX_TEXT_BYTES) -> None:
    if not text.isprintable():
        raise invalid_field(field, f"is {quoted(text)}, which holds a control or invisible character")
    if (size := len(text.encode())) > most_bytes:
        raise invalid_field(field, f"has {size} bytes; the limit is {most_bytes}")


def clipped(text: str, most_bytes: int = limits.MAX_TEXT_BYTES) -> str:
    """Text from a driver or a tool, made to pass check_text."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return printable.encode()[:most_bytes].decode(errors="ignore")


def check_id(field: str, text: str) -> None:
    if not text.strip():
        raise invalid_field(field, "is required")
    check_text(field, text, limits.MAX_ID_BYTES)


def check_range(field: str, number: int, most: int, least: int = 0) -> None:
    if not least <= number <= most:
        raise invalid_field(field, f"is {number}, but must be from {least} to {most}")


def check_count(field: str, items: Sized, most: int) -> None:
    if len(items) > most:
        raise invalid_field(field, f"has {len(items)} entries; the limit is {most}")


def check_labels(field: str, labels: Mapping[str, str], *, allow_empty: bool = False) -> None:
    check_count(field, labels, limits.MAX_LABELS)
    for key, joined in labels.items():
        if len(key) > limits.MAX_NAME_CHARS or not _LABEL_KEY.fullmatch(key):
            raise invalid_field(
                field,
                f"has the key {quoted(key)}; a key starts with a letter or digit, holds only those and "
                f". _ / -, and has at most {limits.MAX_NAME_CHARS} characters",
            )
        if not joined and allow_empty:
            continue
        values = joined.split(",")
        check_count(f"{field}[{key}]", values, limits.MAX_LABEL_VALUES)
        for value in values:
            if len(value) > limits.MAX_NAME_CHARS or not _LABEL_VALUE.fullmatch(value):
                raise invalid_field(
                    f"{field}[{key}]",
                    f"has the value {quoted(value)}; a value holds letters, digits, inner spaces and "
                    f". _ : + -, and has from 1 to {limits.MAX_NAME_CHARS} characters",
                )
