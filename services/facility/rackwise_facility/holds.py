"""Pure rules: what a hold may be."""

from rackwise.errors import invalid_field
from rackwise.facts.names import check_text
from rackwise.runtime.durations import grace_of, time_ns
from rackwise.v1.facility_pb2 import HoldDomainRequest
from rackwise.v1.power_pb2 import Hold


def read_hold(request: HoldDomainRequest, domain: str, actor: str, now_ns: int) -> Hold:
    check_text("reason", request.reason)
    hold = Hold(domain=domain, reason=request.reason, drain=request.drain, grace=grace_of(request), actor=actor)
    start_ns = time_ns("start_time", request.start_time)
    if request.HasField("start_time"):
        hold.start_time.CopyFrom(request.start_time)
    if request.HasField("end_time"):
        if time_ns("end_time", request.end_time) <= max(start_ns, now_ns):
            raise invalid_field("end_time", "must be in the future, and after start_time")
        hold.end_time.CopyFrom(request.end_time)
    if hold.HasField("grace") and not hold.drain:
        raise invalid_field("grace", "has no effect without drain")
    return hold
