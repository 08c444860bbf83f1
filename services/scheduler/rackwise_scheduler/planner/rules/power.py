"""No grant takes a domain past its limit."""

from rackwise_scheduler.planner.columns import Numbers, Rows
from rackwise_scheduler.planner.decision import Cause, Shortfall
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.preference import cheapest
from rackwise_scheduler.planner.sieve import Sieve

POWER_LIMIT = Cause("POWER_LIMIT", waiting_could_help=True, evicting_could_help=True)


def spare_watts(fleet: Fleet, rows: Rows, sieve: Sieve) -> Numbers:
    """For nodes that pass the other rules: the most headroom that could be left after the grant."""
    spare = fleet.power.headrooms_watts(rows)
    for request, admitted in zip(sieve.shard.requests, sieve.devices(fleet, rows), strict=True):
        spare -= cheapest(fleet.columns.added_watts[rows], admitted, request.count).sum(axis=1)
    return spare


def describe_power(fleet: Fleet, row: int, need_watts: int) -> Shortfall:
    domain = fleet.power.tightest_domain(row)
    used, limit = fleet.power.used_watts(domain), fleet.power.limit_watts(domain)
    message = (
        f"{domain} has {used} W in use against a limit of {limit} W, "
        f"and the job needs {need_watts} W on node {fleet.nodes[row].name}"
    )
    return Shortfall(domain, message, need_watts, max(limit - used, 0), "W")
