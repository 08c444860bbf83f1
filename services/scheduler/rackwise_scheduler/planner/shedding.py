"""How far a domain is over its limit, and what to cap or evict for it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from rackwise.facts.domains import is_pdu
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.model.usage import Usage
from rackwise_scheduler.planner.power.draw import Draw, Reading, shares_power
from rackwise_scheduler.planner.power.feeds import SCALE
from rackwise_scheduler.planner.power.ledger import PowerLedger


@dataclass(frozen=True, slots=True)
class Consumer:
    """A job with a shard in a domain that is over its limit, which could be capped or evicted."""

    allocation_id: str
    placements: tuple[Placement, ...]
    may_be_capped: bool


def settled_watts(fleet: Fleet, domain: str) -> int:
    """The greater of booked and measured, with no grant counted on top of a reading."""
    draw = replace(fleet.draw, ramping=False, stuck_watts={})
    return _ledger(fleet, domain, draw, fleet.power.pdu_readings).used_watts(domain)


def known_watts(fleet: Fleet, domain: str) -> int:
    """The same without Rackwise's own guesses: hosts' estimates, and a card's assumed watts unless it was booked so."""
    rates = replace(fleet.rates, default_gpu_watts=fleet.rates.default_gpu_watts or 0)
    draw = replace(fleet.draw, rates=rates, ramping=False, estimating=False, stuck_watts={})
    return _ledger(fleet, domain, draw, fleet.power.pdu_readings).used_watts(domain)


def metered_excess_watts(fleet: Fleet, domain: str, counts: Callable[[str, Reading], bool]) -> int:
    """By the bookings, and those readings that count."""
    live = {
        subject: reading
        for subject, reading in fleet.pace.through(fleet.meters_in(domain), 8)
        if counts(subject, reading)
    }
    of_gpus, of_hosts = (
        {key: each[key] for key in live if key in each} for each in (fleet.draw.gpu_readings, fleet.draw.host_readings)
    )
    draw = Draw(fleet.usage, fleet.rates, of_gpus, of_hosts, ramping=False)
    return _over(_ledger(fleet, domain, draw, live), fleet, domain)


def booked_excess_watts(fleet: Fleet, domain: str, leaving: Iterable[Consumer]) -> int:
    return _over(_booked_ledger(fleet, domain, leaving)[0], fleet, domain)


def lower_caps(fleet: Fleet, domain: str, consumers: Iterable[Consumer], watts: int) -> dict[str, dict[str, int]]:
    """New caps by allocation and device. Each job, in the order given, gives what it can before the next is asked."""
    caps: dict[str, dict[str, int]] = {}
    for consumer in fleet.pace.through(consumers, 4):
        cards = _cappable(fleet, domain, consumer)
        # The cards with the least to give go first, so that the others share what they cannot.
        for index, (room, uuid, now_watts) in enumerate(sorted(cards)):
            if cut := min(room, -(-watts // (len(cards) - index))):
                caps.setdefault(consumer.allocation_id, {})[uuid] = now_watts - cut
                watts -= cut
    return caps


def victims_by_booking(
    fleet: Fleet, domain: str, consumers: Sequence[Consumer], leaving: Iterable[Consumer]
) -> list[str]:
    """The first of the consumers, in the order given, without which the bookings fit."""
    ledger, draw = _booked_ledger(fleet, domain, leaving)
    victims = []
    for consumer in consumers:
        if _over(ledger, fleet, domain) <= 0:
            break
        _move(fleet, ledger, draw, consumer, booked=False)
        victims.append(consumer)
    # A job whose leaving frees nothing that is needed, such as one of a card's sharers, is spared.
    goal_watts = max(_over(ledger, fleet, domain), 0)
    needed = []
    for consumer in reversed(victims):
        _move(fleet, ledger, draw, consumer, booked=True)
        if _over(ledger, fleet, domain) > goal_watts:
            _move(fleet, ledger, draw, consumer, booked=False)
            needed.append(consumer.allocation_id)
    return needed[::-1]


def _booked_ledger(fleet: Fleet, domain: str, leaving: Iterable[Consumer]) -> tuple[PowerLedger, Draw]:
    """A copy of the bookings around the domain, to try changes on."""
    draw = Draw(Usage(), fleet.rates, {}, {})
    for row in fleet.pace.through(_rows_around(fleet, domain), 1):
        host = fleet.usage.hosts.get(fleet.nodes[row].name)
        for placement in host.placements if host else ():
            draw.usage.add(placement)
    ledger = _ledger(fleet, domain, draw, {})
    for consumer in leaving:
        _move(fleet, ledger, draw, consumer, booked=False)
    return ledger, draw


def _move(fleet: Fleet, ledger: PowerLedger, draw: Draw, consumer: Consumer, *, booked: bool) -> None:
    for placement in fleet.pace.through(consumer.placements, 1):
        if (row := fleet.row_of.get(placement.node, -1)) in ledger.domains_of:
            (draw.usage.add if booked else draw.usage.remove)(placement)
            ledger.set_draw(row, draw.of_node(fleet.nodes[row]))


def _over(ledger: PowerLedger, fleet: Fleet, domain: str) -> int:
    limit_watts = fleet.power.limits[domain].watts
    if is_pdu(domain) and ledger.feeds.is_degraded(domain):
        # Taking a feed down must evict only what loses power, so a second loss is not shed for meanwhile.
        return -(-ledger.feeds.load(domain) // SCALE) - limit_watts
    return ledger.used_watts(domain) - limit_watts


def _cappable(fleet: Fleet, domain: str, consumer: Consumer) -> list[tuple[int, str, int]]:
    """For each card that can be lowered: by how much, its id, and from what."""
    cards = []
    for placement in consumer.placements if consumer.may_be_capped else ():
        if fleet.row_of.get(placement.node) not in fleet.power.rows_in[domain]:
            continue
        for share in placement.devices:
            device = fleet.device(share.uuid)
            if share.shared or device is None or not device.least_power_watts or not device.power_limit_watts:
                continue
            if shares_power(device, (share,)):  # Its limit moves anyway.
                continue
            now_watts = share.cap_watts or device.power_limit_watts
            if reading := fleet.draw.gpu_readings.get(share.uuid):
                now_watts = min(now_watts, max(reading.watts, share.power_watts or 0))
            if (room := now_watts - max(device.least_power_watts, share.own_floor_watts)) > 0:
                cards.append((room, share.uuid, now_watts))
    return cards


def _rows_around(fleet: Fleet, domain: str) -> set[int]:
    """Its nodes; for a PDU also its partners', whose draw decides how much of their readings is excess."""
    power = fleet.power
    partners = power.feeds.partners(domain) if is_pdu(domain) else ()
    return power.rows_in.get(domain, set()).union(*(power.rows_in[pdu] for pdu in partners))


def _ledger(fleet: Fleet, domain: str, draw: Draw, pdu_readings: Mapping[str, Reading]) -> PowerLedger:
    ledger = PowerLedger(lambda *_: 0)
    ledger.feeds.down.update(fleet.power.feeds.down)
    for row in fleet.pace.through(_rows_around(fleet, domain), 1):
        ledger.set_domains(row, fleet.power.domains_of[row])
        ledger.set_draw(row, draw.of_node(fleet.nodes[row]))
    for pdu in filter(is_pdu, {domain, *ledger.rows_in} & pdu_readings.keys()):
        if len(ledger.rows_in.get(pdu, ())) == len(fleet.power.rows_in.get(pdu, ())) and pdu not in ledger.feeds.down:
            fleet.pace.spend(2)
            ledger.set_pdu_reading(pdu, pdu_readings[pdu])
    return ledger
