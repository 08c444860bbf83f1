"""Clocks, timers and waiting."""
