"""The operations on budgets, holds, feeds and meters. A domain is named as `rack:r01`, or by its full path."""

from collections.abc import Iterable
from datetime import datetime

from rackwise._sdk.shapes import Call, Listing, Seconds, Watch, as_list, duration, timestamp, whole_response
from rackwise.errors import invalid_field
from rackwise.v1 import facility_pb2 as pb
from rackwise.v1.patch_pb2 import FieldReset
from rackwise.v1.power_pb2 import Budget, Curtailment, Meter, Supply
from rackwise.v1.power_sharing_pb2 import GetCurtailmentReportRequest, GetCurtailmentReportResponse
from rackwise.v1.scheduler_pb2 import WatchPowerAlarmsRequest, WatchPowerAlarmsResponse


def apply_budgets(
    budgets: Iterable[Budget],
    *,
    remove: str | Iterable[str] = (),
    prune: bool = False,
    validate_only: bool = False,
    exact_names: bool = False,
    resets: Iterable[FieldReset] = (),
    force: bool = False,
    supplies: Iterable[Supply] = (),
) -> Call[pb.ApplyBudgetsResponse]:
    """Sets budgets, all or nothing. `remove` names domains to leave without one, and `prune` removes all the others.

    A field that is left out or 0 keeps its stored value, unless `resets` names it or `prune` is set. A domain that no
    node is in needs `force`, or `exact_names`, which takes each name as a full path. `supplies` say which have power.
    """
    request = pb.ApplyBudgetsRequest(
        budgets=budgets,
        removed_domains=as_list(remove),
        prune=prune,
        validate_only=validate_only,
        exact_names=exact_names,
        resets=resets,
        force=force,
        supplies=supplies,
    )
    return Call(request, whole_response)


def list_domains() -> Listing[pb.Domain]:
    """The sites, rooms, rows, racks and PDUs, with their limits, use and holds."""
    return Listing(pb.ListDomainsRequest(), lambda response: response.domains)


def hold_domain(
    domain: str,
    *,
    reason: str = "",
    drain: bool = False,
    grace: Seconds | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    force: bool = False,
) -> Call[pb.HoldDomainResponse]:
    """Keeps new work out of a domain, and with `drain` evicts what is there. A time without a zone is local.

    The domain's other holds stay in force. One that no node is in needs `force`.
    """
    request = pb.HoldDomainRequest(
        domain=domain,
        reason=reason,
        drain=drain,
        grace=duration(grace),
        start_time=timestamp(start),
        end_time=timestamp(end),
        force=force,
    )
    return Call(request, whole_response)


def unhold_domain(domain: str, *, include_future: bool = False, hold_id: str = "") -> Call[pb.UnholdDomainResponse]:
    """Lifts the hold with this id, or else the only one in force there. `include_future` lifts every hold."""
    return Call(pb.UnholdDomainRequest(domain=domain, include_future=include_future, hold_id=hold_id), whole_response)


def curtail_domain(
    domain: str,
    *,
    end: datetime,
    cap_watts: int | None = None,
    cut_percent: int | None = None,
    start: datetime | None = None,
    reason: str = "",
) -> Call[pb.CurtailDomainResponse]:
    """Lowers a domain's budget to a cap, or by a part of its own, from `start` or from now. Give one of the two."""
    request = pb.CurtailDomainRequest(
        domain=domain, start_time=timestamp(start), end_time=timestamp(end), reason=reason
    )
    if cap_watts is not None and cut_percent is not None:
        raise invalid_field("cut_percent", "cannot go with cap_watts")
    if cap_watts is not None:
        request.cap_watts = cap_watts
    elif cut_percent is not None:
        request.cut_percent = cut_percent
    return Call(request, whole_response)


def end_curtailment(id: str) -> Call[pb.EndCurtailmentResponse]:
    """Ends it now, or calls it off."""
    return Call(pb.EndCurtailmentRequest(id=id), whole_response)


def list_curtailments() -> Listing[Curtailment]:
    """By their start, with those that ended in the last 90 days."""
    return Listing(pb.ListCurtailmentsRequest(), lambda response: response.curtailments)


def get_curtailment_report(id: str) -> Call[GetCurtailmentReportResponse]:
    """What the domain drew, beside the target."""
    return Call(GetCurtailmentReportRequest(id=id), whole_response)


def mark_feed(
    pdu: str, *, down: bool, reason: str = "", grace: Seconds | None = None, force: bool = False
) -> Call[pb.MarkFeedResponse]:
    """Marks a PDU down, which evicts only the jobs on nodes that are left with no feed, or up."""
    request = pb.MarkFeedRequest(domain=pdu, down=down, reason=reason, grace=duration(grace), force=force)
    return Call(request, whole_response)


def push_readings(readings: Iterable[Meter]) -> Call[pb.PushReadingsResponse]:
    """Records up to 1000 readings. Those without a time get the present one, so that a retry is no newer."""
    request = pb.PushReadingsRequest(readings=readings)
    for reading in request.readings:
        if not reading.HasField("read_time"):
            reading.read_time.GetCurrentTime()
    return Call(request, whole_response)


def list_meters(*, only_silent: bool = False) -> Listing[Meter]:
    """Each meter's newest reading."""
    return Listing(pb.ListMetersRequest(only_silent=only_silent), lambda response: response.meters)


def clear_meters(subject: str) -> Call[pb.ClearMetersResponse]:
    """Forgets the last readings of the silent meters on a device, a PDU, or a node and its GPUs."""
    return Call(pb.ClearMetersRequest(subject=subject), whole_response)


def watch_power_alarms(*, after_revision: int | None = None) -> Watch[WatchPowerAlarmsResponse]:
    """The domains that are over their limits, and then each alarm that is raised or ends."""
    return Watch(WatchPowerAlarmsRequest(), after_revision)
