"""Puts the parts of one node together. A service has one agent, or one for each simulated node."""
