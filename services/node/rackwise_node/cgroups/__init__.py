"""Control groups (v2): whose a process is, which devices it may open, and how much of the host it may use."""
