"""The scheduler alone owns allocations, offline marks, power in use and eviction."""
