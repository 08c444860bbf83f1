"""What `rackwise replay` does around the scheduler's own replay.

setting.py    the fleet, from a fleet file or a node list, and what-if budgets
runs.py       the runs that were asked for, with their progress, decisions and plot
packing.py    the report of jobs that are offered once
waits.py      the report of a trace on its own clock
sharing.py    the report of the work that shared power would give
plot.py       lines as SVG
"""
