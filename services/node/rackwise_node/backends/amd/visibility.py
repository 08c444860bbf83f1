"""How ROCm's runtime names a card in ROCR_VISIBLE_DEVICES."""

import re
from contextlib import suppress
from pathlib import Path

KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


def runtime_name(uuid: str) -> str:
    """Empty unless it is safe to use: a name that matches no card, or several partitions, hides the card."""
    if not re.fullmatch(r"0x[0-9a-f]{1,16}", uuid):
        return ""
    serial, serials, described = int(uuid, 16), [], False
    for properties in KFD_NODES.glob("*/properties"):
        with suppress(OSError):
            serials += re.findall(r"(?m)^unique_id (\d+)$", properties.read_text())
            described = True
    return "" if described and serials.count(str(serial)) != 1 else f"GPU-{serial:016x}"
