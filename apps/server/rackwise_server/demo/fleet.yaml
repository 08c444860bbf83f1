# The fleet of `rackwise demo`. Rack r01 has three H100 nodes, and power for about two.
# Rack r03 has power for 60% of its cards' own limits, and shares it among them.
nodes:
  - name: r01-n
    count: 3
    gpus: 8
    model: H100-80GB
    idle_watts: 1000
    cpu_cores: 192
    host_memory_mib: 2TiB
    labels: {site: fra, room: a, row: "1", rack: r01}
    readings: {power_watts: 110, temperature_celsius: 38, utilization_percent: 0}
  - name: r02-n
    count: 2
    gpus: 4
    model: A100-40GB
    idle_watts: 600
    cpu_cores: 64
    host_memory_mib: 512GiB
    labels: {site: fra, room: a, row: "1", rack: r02}
  - name: r03-n
    count: 3
    gpus: 8
    model: H200-141GB
    min_power_limit_watts: 200
    idle_watts: 1000
    cpu_cores: 192
    host_memory_mib: 2TiB
    labels: {site: fra, room: a, row: "1", rack: r03}
    readings: {power_watts: 110, temperature_celsius: 38, utilization_percent: 0}
  - name: r04-n
    count: 2
    gpus: 4
    model: L40S
    memory_mib: 46068
    power_limit_watts: 350
    idle_watts: 500
    cpu_cores: 64
    host_memory_mib: 512GiB
    labels: {site: fra, room: a, row: "1", rack: r04}
    readings: {power_watts: 35, temperature_celsius: 33, utilization_percent: 0}
  - name: edge
    gpus: 2
    model: L4
    memory_mib: 23034
    power_limit_watts: 72
    cpu_cores: 32
    host_memory_mib: 128GiB
    attestation: none
budgets:
  - {domain: "rack:r01", cap_watts: 20kW, margin_percent: 10}
  - {domain: "rack:r02", cap_watts: 8kW}
  - {domain: "rack:r03", cap_watts: 13kW, share_power: true}
  - {domain: "rack:r04", cap_watts: 5kW}
tenants:
  - {name: research, quota: {gpus: 64}}
  - {name: apps, quota: {gpus: 8}}
  - {name: outside, external_only: true}
currency: EUR
prices:
  - {amount: 0.80}
  - {model: H100, amount: 2.10}
  - {model: H200, amount: 2.60}
