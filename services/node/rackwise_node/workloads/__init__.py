"""The processes that run on the host's devices."""
