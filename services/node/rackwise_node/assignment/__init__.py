"""What the control plane has told one node: whether it is accepted, and which shards it has."""
