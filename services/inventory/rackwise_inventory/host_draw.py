"""Pure rules: what a host may draw apart from its cards, where no operator has said.

The figures are fitted to the 99th percentiles of the Acme trace's Seren cluster: 732 W for a server without GPUs, and
5,418 W for one with eight 400 W cards, which leaves 2,218 W for the host.
"""

from collections.abc import Sequence

from rackwise.facts.watts import UNKNOWN_GPU_WATTS
from rackwise.limits import MAX_NODE_WATTS
from rackwise.v1.device_pb2 import Device

_BOARD_WATTS = 100
_PROCESSOR_WATTS = 5  # For each logical processor, with its memory.
_CARD_PERCENT = 15  # What the supply loses on a card, and its fans.
# A server with this many cards also has switches between them, fast networks and walls of fans.
_SERVER_CARDS = 4
_SERVER_PERCENT = 70


def estimate_watts(processors: int, devices: Sequence[Device]) -> int:
    gpus = [device for device in devices if device.kind in ("", "gpu")]
    unknown_gpus = sum(not device.power_limit_watts for device in gpus)
    cards_watts = sum(device.power_limit_watts for device in devices) + unknown_gpus * UNKNOWN_GPU_WATTS
    watts = _BOARD_WATTS + processors * _PROCESSOR_WATTS + cards_watts * _CARD_PERCENT // 100
    if len(gpus) >= _SERVER_CARDS:
        watts = max(watts, cards_watts * _SERVER_PERCENT // 100)
    return min(watts, MAX_NODE_WATTS)
