"""Builds Nanos unikernels that can use a card which is passed through."""
