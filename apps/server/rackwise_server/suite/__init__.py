"""Starts the services, together or apart. Importing this package loads all of them."""
