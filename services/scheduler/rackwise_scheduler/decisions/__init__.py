"""Asks admission about jobs on the present facts, and words its answers. Nothing here changes any state."""
