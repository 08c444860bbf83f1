"""The real scheduler, on a real SQLite store, in a world that one seed decides.

python -m tests.simulation --seed 7

loop, clock       virtual time, processes that can be frozen, and a wall clock that jumps
leaders, disk     the scheduler's processes, and their store with its faults
network           calls that are delayed, lost, repeated and retried
publishers        inventory, facility and attestation, as the scheduler sees them
hardware, agents  the hosts and their churn, and the nodes that claim and reset
power             the cards' real limits, in runs that share power
attempts          a node's part in a submitted job
tenants, submitters, operators, faults, calm      what happens, and then what must still get done
record, promises  what was seen from outside, and what that is judged by, beside tests/checker
world             one run
"""
