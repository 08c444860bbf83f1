"""Runs traces through the planner and admission, with no server and nothing stored."""
