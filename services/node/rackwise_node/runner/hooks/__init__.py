"""The steps that make a shard ready for a workload. The agent lists them in their order."""
