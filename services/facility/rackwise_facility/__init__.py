"""Facility alone owns domains, budgets, holds, feeds and power readings. Power in use is the scheduler's."""
