"""Private. Turns the bytes of a file that a person saved into text."""


def decode_text(content: bytes) -> str:
    """By its byte order mark, or else as UTF-8, or else as Windows saves Western text."""
    from bs4 import UnicodeDammit  # Late, since most commands read no such file.

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
