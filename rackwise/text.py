"""Private. Text as people save it and read it."""

from google.protobuf.message import Message


def decode_text(content: bytes) -> str:
    """By its byte order mark, or else as UTF-8, or else as Windows saves Western text."""
    from bs4 import UnicodeDammit  # Late, since most commands read no such file.

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def as_cell(text: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def enum_word(message: Message, field: str) -> str:
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    assert enum is not None
    value = enum.values_by_number.get(getattr(message, field))
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return value.name.removeprefix(prefix).lower().replace("_", " ") if value and value.number else ""
