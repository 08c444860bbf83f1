"""What an accelerator may be called: what CDI and both engines take as a name."""

import re

from rackwise.errors import invalid_field
from rackwise.facts.names import quoted

_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")


def check_accelerator_name(field: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise invalid_field(
            field,
            f"is {quoted(name)}, but must have 1 to 63 letters, digits and . _ -, with no punctuation at either end",
        )
