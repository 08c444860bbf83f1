"""A service's connections to the others."""
