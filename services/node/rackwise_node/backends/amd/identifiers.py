"""Serial numbers and GFX targets, which the two AMD tools spell in different ways."""

import re

from rackwise_node.backends.tool_output import text


def unique_id(value: object) -> str:
    """The chip's serial as rocm-smi prints it, so that a card keeps its id when the other tool answers."""
    match = re.fullmatch(r"(?:0x)?([0-9a-f]{1,16})", text(value).lower())
    serial = int(match[1], 16) if match else 0
    return hex(serial) if 0 < serial < 2**64 - 1 else ""


def gfx_target(value: object) -> str:
    """Some releases print the stepping as two decimal digits: gfx9010 for gfx90a, gfx9402 for gfx942."""
    match = re.fullmatch(r"(gfx(?:9|1[0-9])[0-9])([01][0-9])", text(value))
    return f"{match[1]}{int(match[2]):x}" if match else text(value)
