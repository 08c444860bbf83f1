"""Watts in words, and the watts that a card of unknown draw is taken to have."""

UNKNOWN_GPU_WATTS = 1200
"""The power limit of a GB200, the highest of the cards that Rackwise knows."""


def watts_text(watts: int) -> str:
    """Exact, so that a refusal by one watt does not read as two equal figures."""
    if abs(watts) < 1000:
        return f"{watts} W"
    return f"{watts / 1000:.3f}".rstrip("0").rstrip(".") + " kW"
