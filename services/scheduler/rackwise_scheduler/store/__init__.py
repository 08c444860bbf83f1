"""The scheduler's tables, and the queries on allocations that are no longer in memory."""
