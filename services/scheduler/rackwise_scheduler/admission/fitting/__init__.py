"""Finds a place for one job: now, without some holders, or in an idle fleet, and beside reservations in time."""
