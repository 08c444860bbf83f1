"""Thin servicers, and the edge at which messages become the planner's types."""
