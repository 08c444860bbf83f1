"""What a domain really draws, as far as its meters tell."""

from collections.abc import Callable, Generator

from rackwise.facts.domains import is_pdu
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.model.facts import NodeFacts
from rackwise_scheduler.planner.power.feeds import SCALE

LimitOf = Callable[[str], int | None]
"""The limit of a card that shares power."""


def measured_watts(fleet: Fleet, domain: str, limit_of: LimitOf) -> Generator[None, None, tuple[int, bool]]:
    """Also says whether some held card had to be counted at its limit. It pauses after each node."""
    power, scaled, is_estimate = fleet.power, 0, False
    pdus = {domain} if is_pdu(domain) else set()
    for row in sorted(power.rows_in.get(domain, ())):
        watts, is_guess = _of_node(fleet, fleet.nodes[row], limit_of)
        scaled += watts * (power.feeds.share(power.group_of(row), domain) if is_pdu(domain) else SCALE)
        is_estimate |= is_guess
        pdus.update(() if is_pdu(domain) else power.group_of(row))
        yield
    inside = (power.pdu_readings.get(pdu) for pdu in pdus if pdu == domain or power.is_within(pdu, domain))
    live = [reading.watts for reading in inside if reading and not reading.silent]
    if live and len(live) == len(pdus) and all(map(power.group_of, power.rows_in.get(domain, ()))):
        return sum(live), False
    return max(-(-scaled // SCALE), sum(live)), is_estimate


def _of_node(fleet: Fleet, node: NodeFacts, limit_of: LimitOf) -> tuple[int, bool]:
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
