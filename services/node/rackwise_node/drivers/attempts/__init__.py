"""Starts the attempts of submitted jobs from the assignment, with no caller, and reports how they go."""
