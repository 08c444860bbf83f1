"""A service's database: its tables, its migrations and the one commit path."""
