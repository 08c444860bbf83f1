"""Facility's gauges: holds, feeds and meters. Power in use is the scheduler's to report."""

from collections import Counter
from collections.abc import AsyncIterator

from rackwise.runtime.telemetry.metrics.gauges import Gauge, Sample, in_turns, word
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.watch.facility_facts import has_begun, has_ended
from rackwise.v1.power_pb2 import METER_KIND_PDU, MeterKind
from rackwise_facility.facts import Facts
from rackwise_facility.meters import Meters

HELD = Gauge("rackwise.domain.held", "1 for each domain that is under a hold now.")
FEED_DOWN = Gauge("rackwise.feed.down", "1 for each PDU that is marked down.")
METERS = Gauge("rackwise.meters", "Power meters that are live, or silent.")
MEASURED = Gauge("rackwise.power.measured", "What a PDU's meter reads, unless it is silent.", "W")


async def facility_gauges(facts: Facts, meters: Meters, clock: Clock) -> AsyncIterator[Sample]:
    now_ns = clock.now_ns()
    async for domain in in_turns(facts.domains()):
        if any(has_begun(hold, now_ns) and not has_ended(hold, now_ns) for hold in facts.holds_on(domain)):
            yield HELD, 1, {"domain": domain}
        if domain in facts.outages:
            yield FEED_DOWN, 1, {"domain": domain}
    counts: Counter[tuple[MeterKind.ValueType, bool]] = Counter()
    async for meter in in_turns(meters.by_key.values()):
        counts[meter.kind, meter.silent] += 1
        if meter.kind == METER_KIND_PDU and meter.HasField("watts") and not meter.silent:
            yield MEASURED, meter.watts, {"domain": meter.subject}
    for kind in {kind for kind, _ in counts}:
        for state, silent in (("live", False), ("silent", True)):
            yield METERS, counts[kind, silent], {"kind": word(MeterKind.Name(kind), "METER_KIND_"), "state": state}
