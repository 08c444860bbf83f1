# One simulated host, for `rackwise serve node --simulate`.
nodes:
  - name: r01-n1
    gpus: 8
    model: H100-80GB
    min_power_limit_watts: 200
    cpu_cores: 192
    host_memory_mib: 2TiB
