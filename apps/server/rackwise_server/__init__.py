"""Puts the services together, and holds the commands that need a service's code."""
