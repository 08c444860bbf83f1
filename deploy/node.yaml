# The settings of rackwise-node.service, which reads them from /etc/rackwise/node.yaml. docs/settings.md has the rest.

# The control plane. The node also calls it 100 ports higher, with its certificate.
server: head.example.com:7400
state: /var/lib/rackwise

# From `rackwise identity join-token NAME`, for the first start. It works once, and the file can then be deleted.
join_token_file: /etc/rackwise/join.token

# Where the host's users can reach it. Each is known there by their own token.
socket: /run/rackwise/node.sock

# The name in the fleet; the host name if left out.
# node_name: r01-n1

# Where the host stands, for power budgets and selectors.
# labels: {site: fra, room: a, row: "1", rack: r01, pdu: [p1, p2]}

# What the host draws apart from its GPUs. Left out, it is estimated from its cards and processors.
# idle_watts: 2200

# Report the host's GPUs, and give it no work.
# observe_only: true

# The group of rackwise-jobs.service, below which each job gets its own. Remove it on a host that does not have control
# groups v2 at /sys/fs/cgroup.
control_group: /sys/fs/cgroup/system.slice/rackwise-jobs.service

# Host memory that no job gets, for the system and this service.
# reserved_host_memory_mib: 4096

# Device nodes that every job may open, besides the ordinary ones.
# shared_devices: [/dev/hidraw*]

# The MPS daemons' pipes and logs. Every job's user must be able to reach it.
mps_folder: /run/rackwise/mps

# Let the node turn an idle card's MIG mode on or off for the next job.
# allow_mig_switch: true

# A copy of shared.key from the control plane's state folder. Without it the host takes no external jobs.
# shared_key_file: /etc/rackwise/shared.key

# Let jobs' owners run commands and images here from anywhere. It needs workloads.conf; see docs/node.md.
# execute: [commands, images]
# execute_user: rackwise-jobs
# permitted_mounts: ["/data:ro", "/scratch/{tenant}"]

# Be the DRA plugin of this host's kubelet. Add any other folder's plugins_registry to the unit's ReadWritePaths.
# kubelet_folder: /var/lib/kubelet

# Let a job bind its whole cards to vfio-pci, for a virtual machine.
# allow_vfio: true
