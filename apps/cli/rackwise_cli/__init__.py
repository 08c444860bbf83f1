"""The `rackwise` command: a client of the services. Commands that need their code are found by entry point."""
