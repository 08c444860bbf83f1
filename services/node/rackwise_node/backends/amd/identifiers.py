"""Models, serial numbers and GFX targets, which the two AMD tools spell in different ways."""

import re
from collections.abc import Iterable

from rackwise_node.backends.tool_output import text

# By PCI device id. The tools take names from the host's libdrm, which has one name for all cards newer than itself.
_INSTINCTS = {
    "0x74a0": "MI300A",
    "0x74a1": "MI300X",
    "0x74a2": "MI308X",
    "0x74a5": "MI325X",
    "0x74a8": "MI308X HF",
    "0x74a9": "MI300X HF",
    "0x74b5": "MI300X VF",
    "0x74b6": "MI308X",
    "0x74bd": "MI300X HF",
}
_ANY_CARD = re.compile(r"AMD Radeon ?(\(TM\) )?Graphics", re.IGNORECASE)


def model_name(names: Iterable[str], device_id: object) -> str:
    """The first name that tells the product. A card that is newer than the tool may have its id for a name."""
    first, *others = [*filter(None, names)] or [""]
    by_id = [f"AMD Instinct {_INSTINCTS[each]}" for each in (text(device_id).lower(), first) if each in _INSTINCTS]
    # The id goes before a board's name that may be only the chip's, which several products share.
    known = filter(None, (first, *(each for each in others if "instinct" in each.lower()), *by_id, *others))
    return min(known, key=lambda name: (name.startswith("0x"), bool(_ANY_CARD.fullmatch(name))), default="")


def unique_id(value: object) -> str:
    """The chip's serial as rocm-smi prints it, so that a card keeps its id when the other tool answers."""
    match = re.fullmatch(r"(?:0x)?([0-9a-f]{1,16})", text(value).lower())
    serial = int(match[1], 16) if match else 0
    return hex(serial) if 0 < serial < 2**64 - 1 else ""


def gfx_target(value: object) -> str:
    """Some releases print the stepping as two decimal digits: gfx9010 for gfx90a, gfx9402 for gfx942."""
    match = re.fullmatch(r"(gfx(?:9|1[0-9])[0-9])([01][0-9])", text(value))
    return f"{match[1]}{int(match[2]):x}" if match else text(value)
