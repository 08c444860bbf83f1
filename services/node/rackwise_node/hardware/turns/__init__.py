"""Gives the tasks of a security or balanced pool their cards in turn."""
