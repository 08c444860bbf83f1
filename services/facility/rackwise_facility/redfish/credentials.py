"""Turns a file that holds `USER:PASSWORD` into a basic authentication header. No error repeats its content."""

from base64 import b64encode
from pathlib import Path

from rackwise.text import decode_text
from rackwise_facility.redfish.payloads import MeterError

MAX_CREDENTIALS_BYTES = 4096


def read_authorization(path: Path) -> str:
    try:
        # Opening a pipe would block every meter.
        if path.exists() and not path.is_file():
            raise MeterError(f"the credentials file {path} is not a regular file")
        with path.open("rb") as file:
            content = file.read(MAX_CREDENTIALS_BYTES + 1)
    except OSError as error:
        raise MeterError(f"the credentials file {path} cannot be read: {error.strerror}") from None
    if len(content) > MAX_CREDENTIALS_BYTES:
        raise MeterError(f"the credentials file {path} is larger than the limit of {MAX_CREDENTIALS_BYTES} bytes")
    line = decode_text(content).strip("\r\n").encode()
    if line.find(b":") < 1 or min(line) < ord(" "):
        raise MeterError(f"the credentials file {path} must hold one line, USER:PASSWORD")
    return f"Basic {b64encode(line).decode()}"
