"""Pure rules: what a curtailment may be, and its id."""

import hashlib
from collections.abc import Collection

from rackwise.errors import FailedPreconditionError, invalid_field
from rackwise.facts.names import check_range, check_text
from rackwise.facts.watts import watts_text
from rackwise.limits import MAX_CAP_WATTS, MAX_CURTAILMENT_DAYS, MAX_CURTAILMENTS, MAX_OPEN_CURTAILMENTS
from rackwise.runtime.server.durations import time_ns
from rackwise.runtime.watch.facility_facts import has_ended
from rackwise.v1.facility_pb2 import CurtailDomainRequest
from rackwise.v1.power_pb2 import Budget, Curtailment
from rackwise_facility.budgets import limit_watts

DAY_NS = 86_400 * 10**9


def read_curtailment(request: CurtailDomainRequest, budget: Budget, actor: str, now_ns: int) -> Curtailment:
    check_text("reason", request.reason)
    cap_watts, start_ns = _cap_watts(request, budget), max(time_ns("start_time", request.start_time), now_ns)
    if not request.HasField("end_time"):
        raise invalid_field("end_time", "is required; to lower a budget for good, change its cap")
    if (end_ns := time_ns("end_time", request.end_time)) <= start_ns:
        raise invalid_field("end_time", "must be in the future, and after start_time")
    if end_ns - start_ns > MAX_CURTAILMENT_DAYS * DAY_NS:
        raise invalid_field("end_time", f"must be at most {MAX_CURTAILMENT_DAYS} days after the start")
    curtailment = Curtailment(
        domain=budget.domain,
        cap_watts=cap_watts,
        limit_watts=limit_watts(cap_watts, budget.margin_percent),
        start_time=request.start_time,
        end_time=request.end_time,
        reason=request.reason,
        actor=actor,
    )
    # The id follows from the terms as they were given, so a retried call makes no second one.
    curtailment.id = _id(curtailment.SerializeToString(deterministic=True))
    curtailment.start_time.FromNanoseconds(start_ns)
    return curtailment


def next_id(ended_id: str) -> str:
    """For the same terms again, after their curtailment was ended early. Its report stays as it is."""
    return _id(ended_id.encode())


def check_room(stored: Collection[Curtailment], now_ns: int) -> None:
    if sum(not has_ended(each, now_ns) for each in stored) >= MAX_OPEN_CURTAILMENTS:
        raise FailedPreconditionError(f"{MAX_OPEN_CURTAILMENTS} curtailments have not ended, which is the limit")
    if len(stored) >= MAX_CURTAILMENTS:
        raise FailedPreconditionError(f"{MAX_CURTAILMENTS} curtailments are on record, which is the limit")


def _id(terms: bytes) -> str:
    return f"c{hashlib.sha256(terms).hexdigest()[:12]}"


def _cap_watts(request: CurtailDomainRequest, budget: Budget) -> int:
    if request.HasField("cut_percent"):
        check_range("cut_percent", request.cut_percent, 99, least=1)
        return max(budget.cap_watts * (100 - request.cut_percent) // 100, 1)
    if not request.HasField("cap_watts"):
        raise invalid_field("cap_watts", "or cut_percent is required")
    check_range("cap_watts", request.cap_watts, MAX_CAP_WATTS, least=1)
    if request.cap_watts >= budget.cap_watts:
        own = f"the cap of {budget.domain} is {watts_text(budget.cap_watts)}"
        raise invalid_field("cap_watts", f"is {watts_text(request.cap_watts)}, which lowers nothing, since {own}")
    return request.cap_watts
