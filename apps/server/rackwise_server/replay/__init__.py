"""What `rackwise replay` does around the scheduler's own replay.

setting.py    the fleet, from a fleet file or a node list, and what-if budgets
runs.py       the runs that were asked for, with their progress, decisions and plot
packing.py    the report of jobs that are offered once
waits.py      the report of a trace on its own clock
plot.py       lines as SVG
"""
