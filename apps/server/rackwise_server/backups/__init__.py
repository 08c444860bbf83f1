"""Backup, restore, and the move from SQLite to PostgreSQL. They work on the stores themselves."""
