"""Each way in which a workload gets its shard: as an execution, a container, a pod or a unikernel."""
