"""Health and readings."""
