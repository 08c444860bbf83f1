"""The annotations by which a job tells its node how it is run."""

LAUNCH = "rackwise.io/launch"
"""New for each command that launches a job."""

TURN_WEIGHT = "rackwise.io/turn-weight"
MAX_TURN_WEIGHT = 100

EXECUTE_LABEL = "rackwise.io/execute"
"""A node's label, whose values say what Execute may run there."""
SUBMISSIONS_LABEL = "rackwise.io/submissions"
"""The same for submitted jobs, which a node of an earlier release would never start."""
COMMANDS = "commands"
IMAGES = "images"

NVLINK_DOMAIN = "nvlink-domain"
"""A node's label, whose value is the same on all the hosts that its GPUs reach by NVLink."""
