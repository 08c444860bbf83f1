"""Runs `dcgmi diag` on one card."""

import re

from rackwise_node.backends.interface import CheckStatus
from rackwise_node.upkeep.programs import Ending, run_program

PROGRAM = "dcgmi"

_DISCOVERY_SECONDS = 30.0
# DCGM_ST_NVVS_ERROR and DCGM_ST_NVVS_ISOLATE_ERROR. Any other status means that the diagnostic itself did not work.
_FOUND_A_FAULT = (226, 205)


async def diagnose(uuid: str, level: int, timeout_seconds: float) -> Ending:
    """With a check's status in place of DCGM's own."""
    listing = await run_program([PROGRAM, "discovery", "-l"], {}, _DISCOVERY_SECONDS)
    if (number := _number_of(uuid, listing.output)) is None:
        return Ending(CheckStatus.NOT_RUN, listing.last_line if listing.status != 0 else "DCGM does not list the card")
    ending = await run_program([PROGRAM, "diag", "-r", str(level), "-i", number], {}, timeout_seconds)
    if ending.status == 0:
        return Ending(CheckStatus.PASSED, f"level {level} found nothing")
    if ending.status in _FOUND_A_FAULT:
        rows = [" ".join(line.replace("|", " ").split()) for line in ending.output.splitlines()]
        failures = [row for row in rows if re.search(r"\b(Fail|Error|Warning)\b", row)]
        return Ending(CheckStatus.FAILED, "; ".join(failures) or f"it exited with {ending.status}")
    return ending if ending.status is None else Ending(CheckStatus.NOT_RUN, ending.last_line)


def _number_of(uuid: str, listing: str) -> str | None:
    """DCGM numbers the cards itself. In its table, a card's first row has the number and a later one the UUID."""
    before, found, _ = listing.partition(uuid)
    numbers: list[str] = re.findall(r"^\|\s*([0-9]+)\s*\|", before, re.MULTILINE)
    return numbers[-1] if found and numbers else None
