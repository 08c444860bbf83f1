"""The pending jobs, and the order in which they are served."""
