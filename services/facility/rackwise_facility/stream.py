"""The stream that the scheduler watches: facility's facts, with the readings that can change a decision."""

from collections.abc import AsyncGenerator

from rackwise.runtime.watches import watch
from rackwise.v1 import facility_pb2 as pb
from rackwise.v1.event_pb2 import WATCH_PHASE_SNAPSHOT
from rackwise.v1.power_pb2 import METER_KIND_GPU, METER_KIND_PDU, Meter
from rackwise_facility.directory import Directory
from rackwise_facility.meters import Meters

_READINGS_SECONDS = 1.0


async def watch_facility(
    directory: Directory, meters: Meters, request: pb.WatchFacilityRequest
) -> AsyncGenerator[pb.WatchFacilityResponse]:
    """Readings ride in the same messages as the facts, so a new budget never arrives without them."""
    facts, membership = directory.facts, directory.membership

    def matters(meter: Meter) -> bool:
        node = membership.node_of.get(meter.subject) if meter.kind == METER_KIND_GPU else meter.subject
        return meter.HasField("watts") and (meter.kind == METER_KIND_PDU or node not in unbudgeted)

    unbudgeted: set[str | None] = set()
    sent_all = False
    with meters.changes() as take:
        async for position, changes in watch(
            facts.journal, facts.collection, request, heartbeat_seconds=_READINGS_SECONDS
        ):
            response = pb.WatchFacilityResponse(
                position=position, changes=[pb.FacilityChange(event=event, fact=fact) for event, fact in changes]
            )
            if position.phase != WATCH_PHASE_SNAPSHOT:
                changed, before = take(), unbudgeted
                unbudgeted = (
                    {node for node in membership.domains_of if not directory.is_budgeted(node)}
                    if meters.by_key
                    else set()
                )
                response.all_meters = not sent_all or unbudgeted != before or None in changed.values()
                current = meters.by_key.values() if response.all_meters else changed.values()
                response.meters.extend(meter for meter in current if meter and matters(meter))
                sent_all = True
            yield response
