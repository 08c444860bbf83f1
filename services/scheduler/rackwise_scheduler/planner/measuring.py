"""What a domain really draws, as far as its meters tell."""

from collections.abc import Callable, Generator

from rackwise.facts.domains import is_pdu
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.model.facts import NodeFacts
from rackwise_scheduler.planner.power.feeds import SCALE

LimitOf = Callable[[str], int | None]
"""The limit of a card that shares power."""


def measured_watts(
    fleet: Fleet, domain: str, limit_of: LimitOf, by_row: dict[int, tuple[int, bool]] | None = None
) -> Generator[None, None, tuple[int, bool]]:
    """Also says whether some held card had to be counted at its limit.

    It pauses after each node that it measures. Calls that share a `by_row` measure each node once between them.
    """
    power, scaled, is_estimate, by_row = fleet.power, 0, False, {} if by_row is None else by_row
    is_feed = is_pdu(domain)
    pdus = {domain} if is_feed else set()
    for row in sorted(power.rows_in.get(domain, ())):
        if row not in by_row:
            by_row[row] = measured_node_watts(fleet, fleet.nodes[row], limit_of)
            yield
        watts, is_guess = by_row[row]
        scaled += watts * (power.feeds.share(power.group_of(row), domain) if is_feed else SCALE)
        is_estimate |= is_guess
        if power.pdu_readings and not is_feed:
            pdus.update(power.group_of(row))
    inside = (power.pdu_readings.get(pdu) for pdu in pdus if pdu == domain or power.is_within(pdu, domain))
    live = [reading.watts for reading in inside if reading and not reading.silent]
    if live and len(live) == len(pdus) and all(map(power.group_of, power.rows_in.get(domain, ()))):
        return sum(live), False
    return max(-(-scaled // SCALE), sum(live)), is_estimate


def measured_node_watts(fleet: Fleet, node: NodeFacts, limit_of: LimitOf) -> tuple[int, bool]:
    draw, host = fleet.draw, fleet.usage.hosts.get(node.name)
    if node.retired and host is None:
        return 0, False
    if (reading := draw.host_readings.get(node.name)) and not reading.silent:
        return reading.watts, False
    watts, is_estimate = node.idle_watts + (host.host_watts if host else 0), False
    for device in node.devices:
        if (reading := draw.gpu_readings.get(device.uuid)) and not reading.silent:
            watts += reading.watts
        elif (shares := fleet.usage.shares.get(device.uuid, ())) or device.foreign_processes:
            watts, is_estimate = watts + (limit_of(device.uuid) or draw.booked(device, shares)), True
        else:
            watts += limit_of(device.uuid) or 0
    return watts, is_estimate
