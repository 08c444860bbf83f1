"""A job's secrets and the identity provider's, from the files that hold them."""

import sys
from pathlib import Path

from rackwise import InvalidArgumentError
from rackwise.facts.job_secrets import MAX_SECRET_BYTES, declaration
from rackwise.text import decode_text
from rackwise_cli.options.shared import pairs


def read_secrets(assignments: list[str]) -> dict[str, str]:
    """From NAME=FILE. No error repeats an argument, in case it is the secret itself."""
    try:
        paths = pairs("", assignments)
        declaration(paths)
    except InvalidArgumentError:
        raise InvalidArgumentError("write each secret once, as NAME=FILE, with letters, digits and _ in NAME") from None
    if list(paths.values()).count("-") > 1:
        raise InvalidArgumentError("only one secret can come from the standard input")
    return {name: _read_secret(name, path) for name, path in paths.items()}


def read_client_secret(path: Path) -> str:
    if not (secret := _read_secret("for the identity provider", str(path)).strip()):
        raise InvalidArgumentError("the file of the secret for the identity provider is empty")
    return secret


def _read_secret(name: str, path: str) -> str:
    """Without the line ending that an editor or `echo` adds, and otherwise exactly as it is."""
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            content = file.read(2 * MAX_SECRET_BYTES + 8)
    except OSError as error:
        raise InvalidArgumentError(f"the file of the secret {name} cannot be read: {error.strerror}") from None
    text = decode_text(content)
    # A binary key would reach the job as other bytes than those of its file.
    if not content.endswith(tuple(text.encode(each) for each in ("utf-8", "utf-16-le", "utf-16-be"))):
        raise InvalidArgumentError(f"the secret {name} is not UTF-8 text of at most {MAX_SECRET_BYTES} bytes")
    return text.removesuffix("\n").removesuffix("\r")
