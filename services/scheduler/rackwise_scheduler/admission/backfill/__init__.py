"""Backfill reservations: the room that is set aside for the jobs at the front of the queue.

reservations.py   the reservations, which are state
review.py         the one step that computes them, by forecast.py
within_limits.py  the same for room within a quota or a reserve
"""
