"""What the scheduler counts in a domain, for facility to show."""

from collections import Counter
from itertools import islice

from rackwise.v1 import allocation_pb2 as states
from rackwise.v1.power_pb2 import DomainUse, DrainProgress, SharedPower
from rackwise_scheduler.planner import PowerBasis
from rackwise_scheduler.state.state import State

_METERS_NAMED = 20


def domain_use(state: State, domain: str) -> DomainUse:
    fleet = state.fleet
    devices = (device for row in fleet.power.rows_in.get(domain, ()) for device in fleet.nodes[row].devices)
    held = [device for device in devices if not device.power_limit_watts and device.uuid in fleet.usage.shares]
    # A declared figure stands in for the card's own.
    unknown = sum(fleet.usage.shares[device.uuid][0].power_basis is not PowerBasis.DECLARED for device in held)
    passes = fleet.rates.default_gpu_watts == 0
    use = DomainUse(
        used_watts=fleet.power.used_watts(domain),
        unknown_gpus=unknown if passes else 0,
        assumed_gpus=0 if passes else unknown,
        silent_meters=islice((name for name, reading in fleet.meters_in(domain) if reading.silent), _METERS_NAMED),
        alarm=state.alarms.latest.get(domain),
    )
    if shared := state.power.summary(domain):
        use.shared.CopyFrom(SharedPower(**shared._asdict()))
    if domain in state.views.building.drains:
        stored = state.allocations.latest.stored
        counts = Counter(stored[key].state for key in state.bookings.ids_in(domain))
        use.drain.CopyFrom(
            DrainProgress(
                waiting=counts[states.ALLOCATION_STATE_ACTIVE],
                evicting=counts[states.ALLOCATION_STATE_EVICTING],
                releasing=counts[states.ALLOCATION_STATE_RELEASING],
            )
        )
    return use
