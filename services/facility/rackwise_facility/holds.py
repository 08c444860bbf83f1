"""Pure rules: what a hold may be, its id, and when it may be lifted without that."""

import hashlib
from collections.abc import Iterable

from rackwise.errors import FailedPreconditionError, invalid_field
from rackwise.facts.names import check_text, quoted
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.durations import grace_of, time_ns
from rackwise.runtime.watch.facility_facts import has_begun, has_ended
from rackwise.v1.facility_pb2 import HoldDomainRequest
from rackwise.v1.power_pb2 import Hold

NO_SUPPLY = "no-supply"
"""The id of the hold on a domain whose supply is off."""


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
    hold = with_id(hold)
    hold.create_time.FromNanoseconds(now_ns)
    return hold


def check_only_one_is_in_force(domain: str, holds: Iterable[Hold], now_ns: int) -> None:
    """Whoever lifts a hold without naming it may not know that someone else has set another."""
    in_force = [hold for hold in holds if has_begun(hold, now_ns) and not has_ended(hold, now_ns)]
    if len(in_force) > 1:
        named = ", ".join(f"{hold.id} ({quoted(hold.reason)})" if hold.reason else hold.id for hold in in_force)
        raise FailedPreconditionError(
            f"{domain} has {len(in_force)} holds in force: {named}. Name one with --id, or lift every hold with --all",
            reason="SEVERAL_HOLDS",
        )


def with_id(hold: Hold) -> Hold:
    """The id follows from the terms, so a retried call makes no second hold, and one stored without an id has one."""
    if hold.id:
        return hold
    named = copy_of(hold)
    named.id = f"h{hashlib.sha256(hold.SerializeToString(deterministic=True)).hexdigest()[:10]}"
    return named
