# The settings of rackwise-node.service, which reads them from /etc/rackwise/node.yaml. docs/settings.md has the rest.

# The control plane, or this host's end of a tunnel to it.
server: 127.0.0.1:7400
insecure: true
state: /var/lib/rackwise

# The name in the fleet; the host name if left out.
# node_name: r01-n1

# Where the host stands, for power budgets and selectors.
# labels: {site: fra, room: a, row: "1", rack: r01, pdu: [p1, p2]}
# idle_watts: 1000

# Report the host's GPUs, and give it no work.
# observe_only: true

# The MPS daemons' pipes and logs. Every job's user must be able to reach it, which the state folder does not allow.
mps_folder: /run/rackwise/mps

# Let the node turn an idle card's MIG mode on or off for the next job.
# allow_mig_switch: true

# A copy of shared.key from the control plane's state folder. Without it the host takes no external jobs.
# shared_key_file: /etc/rackwise/shared.key
