"""Metering: `lines.py` is its arithmetic, `energy.py` and `downtime.py` record, and `books.py` reports."""
