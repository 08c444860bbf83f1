"""Facility alone owns domains and their budgets. Power in use is the scheduler's."""
