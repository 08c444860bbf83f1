"""One runner for each shard: its ordered hooks, the journal of them, and their undoing."""
