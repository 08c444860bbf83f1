"""Carries commands, their streams and their ports between callers and nodes, outside the writer. It keeps nothing."""
