"""What facility and the scheduler must agree on about facility's facts: their keys, and when a hold is in force."""

from rackwise.v1.facility_pb2 import FacilityFact
from rackwise.v1.power_pb2 import Curtailment, Hold


def fact_key(fact: FacilityFact) -> str:
    kind = fact.WhichOneof("fact")
    if kind == "hold":
        # Version 0.1.0 stored its holds without an id, under their start.
        return f"hold {fact.hold.domain} {fact.hold.id or fact.hold.start_time.ToNanoseconds()}"
    return f"{kind} {fact.budget.domain or fact.outage.domain or fact.curtailment.id}"


def has_begun(hold: Hold | Curtailment, now_ns: int) -> bool:
    return hold.start_time.ToNanoseconds() <= now_ns


def has_ended(hold: Hold | Curtailment, now_ns: int) -> bool:
    return hold.HasField("end_time") and hold.end_time.ToNanoseconds() <= now_ns
