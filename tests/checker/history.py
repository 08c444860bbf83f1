"""Everything that the services have recorded, and how to get it from running ones."""

from dataclasses import dataclass, field
from math import inf

import grpc

from rackwise.v1 import attestation_pb2, facility_pb2, inventory_pb2, maintenance_pb2, scheduler_pb2
from rackwise.v1.allocation_pb2 import AllocationChange
from rackwise.v1.attestation_pb2_grpc import AttestationServiceStub
from rackwise.v1.event_pb2 import WATCH_PHASE_SNAPSHOT, WatchStart
from rackwise.v1.facility_pb2_grpc import FacilityServiceStub
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub
from rackwise.v1.maintenance_pb2_grpc import MaintenanceServiceStub
from rackwise.v1.scheduler_pb2_grpc import SchedulerServiceStub

_TIMEOUT_SECONDS = 120
_OPTIONS = (("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0))


@dataclass
class History:
    """Each list is in the order of its revisions. Allocations, marks and alarms share the scheduler's."""

    nodes: list[inventory_pb2.NodeChange] = field(default_factory=list)
    facility: list[facility_pb2.FacilityChange] = field(default_factory=list)
    verdicts: list[attestation_pb2.VerdictChange] = field(default_factory=list)
    allocations: list[AllocationChange] = field(default_factory=list)
    marks: list[maintenance_pb2.OfflineMarkChange] = field(default_factory=list)
    alarms: list[scheduler_pb2.PowerAlarmChange] = field(default_factory=list)


def fetch_history(server, *, inventory=None, facility=None, attestation=None):
    """`server` is the scheduler's address, and that of each service that is not given."""
    history = History()
    # The scheduler goes first, so that the facts fetched after it reach the basis of every grant.
    with grpc.insecure_channel(server, _OPTIONS) as channel:
        watch, request = SchedulerServiceStub(channel).WatchAllocations, scheduler_pb2.WatchAllocationsRequest
        newest = _newest_revision(watch, request)
        history.allocations = _changes(watch, request, newest)
        # Counting the marks and alarms saves waiting for a heartbeat to say that there are no more.
        history.marks = _changes(
            MaintenanceServiceStub(channel).WatchOfflineMarks,
            maintenance_pb2.WatchOfflineMarksRequest,
            newest,
            most=newest - len(history.allocations),
        )
        history.alarms = _changes(
            SchedulerServiceStub(channel).WatchPowerAlarms,
            scheduler_pb2.WatchPowerAlarmsRequest,
            newest,
            most=newest - len(history.allocations) - len(history.marks),
        )
    history.nodes = _all(inventory or server, InventoryServiceStub, "WatchNodes", inventory_pb2.WatchNodesRequest)
    history.facility = _all(facility or server, FacilityServiceStub, "WatchFacility", facility_pb2.WatchFacilityRequest)
    history.verdicts = _all(
        attestation or server, AttestationServiceStub, "WatchVerdicts", attestation_pb2.WatchVerdictsRequest
    )
    return history


def _all(address, stub, method, request):
    with grpc.insecure_channel(address, _OPTIONS) as channel:
        watch = getattr(stub(channel), method)
        return _changes(watch, request, _newest_revision(watch, request))


def _newest_revision(watch, request):
    stream = watch(request(), timeout=_TIMEOUT_SECONDS)
    try:
        return next(each.position.revision for each in stream if each.position.phase != WATCH_PHASE_SNAPSHOT)
    finally:
        stream.cancel()


def _changes(watch, request, newest, most=inf):
    changes = []
    if not most:
        return changes
    stream = watch(request(start=WatchStart(after_revision=0)), timeout=_TIMEOUT_SECONDS)
    try:
        for response in stream:
            changes += [change for change in response.changes if change.event.revision <= newest]
            if response.position.revision >= newest or len(changes) >= most:
                return changes
    finally:
        stream.cancel()
    raise ConnectionError(f"the watch ended before revision {newest}")
