"""The stream that the scheduler watches: facility's facts, with the readings that can change a decision or a bill."""

from collections.abc import AsyncGenerator

from rackwise.runtime.watch.watches import watch
from rackwise.v1 import facility_pb2 as pb
from rackwise.v1.event_pb2 import WATCH_PHASE_SNAPSHOT
from rackwise.v1.power_pb2 import METER_KIND_HOST, Meter
from rackwise_facility.directory import Directory
from rackwise_facility.meters import Meters

_READINGS_SECONDS = 1.0


async def watch_facility(
    directory: Directory, meters: Meters, request: pb.WatchFacilityRequest
) -> AsyncGenerator[pb.WatchFacilityResponse]:
    """Readings ride in the same messages as the facts, so a new budget never arrives without them.

    GPUs' readings always matter, since jobs' energy is metered from them. One budget anywhere makes every host's
    matter too: a relabel reaches the scheduler straight from inventory, and a node must not enter a budgeted domain
    ahead of its readings.
    """
    facts = directory.facts

    def matters(meter: Meter) -> bool:
        return meter.HasField("watts") and (meter.kind != METER_KIND_HOST or bool(facts.budgets))

    had_budgets: bool | None = None
    with meters.changes() as take:
        async for position, changes in watch(
            facts.journal, facts.collection, request, heartbeat_seconds=_READINGS_SECONDS
        ):
            response = pb.WatchFacilityResponse(
                position=position, changes=[pb.FacilityChange(event=event, fact=fact) for event, fact in changes]
            )
            if position.phase != WATCH_PHASE_SNAPSHOT:
                changed = take()
                response.all_meters = had_budgets != bool(facts.budgets) or None in changed.values()
                current = meters.by_key.values() if response.all_meters else changed.values()
                response.meters.extend(meter for meter in current if meter and matters(meter))
                had_budgets = bool(facts.budgets)
            yield response
