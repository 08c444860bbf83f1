"""Watts in words."""


def watts_text(watts: int) -> str:
    """Exact, so that a refusal by one watt does not read as two equal figures."""
    if abs(watts) < 1000:
        return f"{watts} W"
    return f"{watts / 1000:.3f}".rstrip("0").rstrip(".") + " kW"
