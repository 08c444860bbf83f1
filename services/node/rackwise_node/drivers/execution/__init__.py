"""Runs the commands and images that the scheduler relays to this node."""
