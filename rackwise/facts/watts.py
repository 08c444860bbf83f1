"""Watts in words, and the figures of power that several services must agree on."""

UNKNOWN_GPU_WATTS = 1200
"""The power limit of a GB200, the highest of the cards that Rackwise knows."""
DEFAULT_FLOOR_PERCENT = 50
"""Below about half power, a card loses speed faster than it saves watts."""
PRESSING = 0.85
"""A card that draws this part of its limit would probably take more."""


def watts_text(watts: int) -> str:
    """Exact, so that a refusal by one watt does not read as two equal figures."""
    if abs(watts) < 1000:
        return f"{watts} W"
    return f"{watts / 1000:.3f}".rstrip("0").rstrip(".") + " kW"
