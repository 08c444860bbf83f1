"""Packing policies: which of the nodes that fit a shard is best."""
