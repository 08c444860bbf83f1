"""Everything that the services have recorded, and how to get it from running ones."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc

from rackwise.v1 import (
    attestation_pb2,
    capacity_pb2,
    facility_pb2,
    inventory_pb2,
    journal_pb2,
    maintenance_pb2,
    mig_pb2,
    pool_pb2,
    reservation_pb2,
    scheduler_pb2,
    tenant_pb2,
)
from rackwise.v1.allocation_pb2 import AllocationChange, ShardProgress
from rackwise.v1.attestation_pb2_grpc import AttestationServiceStub
from rackwise.v1.capacity_pb2_grpc import CapacityServiceStub
from rackwise.v1.event_pb2 import WATCH_PHASE_SNAPSHOT, Event, WatchStart
from rackwise.v1.facility_pb2_grpc import FacilityServiceStub
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub
from rackwise.v1.journal_pb2_grpc import JournalServiceStub
from rackwise.v1.maintenance_pb2_grpc import MaintenanceServiceStub
from rackwise.v1.mig_pb2_grpc import MigServiceStub
from rackwise.v1.pool_pb2_grpc import PoolServiceStub
from rackwise.v1.reservation_pb2_grpc import ReservationServiceStub
from rackwise.v1.scheduler_pb2_grpc import SchedulerServiceStub
from rackwise.v1.submission_pb2 import JobRecord, Submission
from rackwise.v1.tenant_pb2_grpc import TenantServiceStub

_TIMEOUT_SECONDS = 120
_OPTIONS = (("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0))


@dataclass
class SubmissionChange:
    event: Event
    submission: Submission


@dataclass
class JobChange:
    event: Event
    job_record: JobRecord


@dataclass
class History:
    """Each list is in the order of its revisions. Allocations and the lists after them share the scheduler's."""

    nodes: list[inventory_pb2.NodeChange] = field(default_factory=list)
    facility: list[facility_pb2.FacilityChange] = field(default_factory=list)
    verdicts: list[attestation_pb2.VerdictChange] = field(default_factory=list)
    allocations: list[AllocationChange] = field(default_factory=list)
    marks: list[maintenance_pb2.OfflineMarkChange] = field(default_factory=list)
    alarms: list[scheduler_pb2.PowerAlarmChange] = field(default_factory=list)
    pools: list[pool_pb2.PoolChange] = field(default_factory=list)
    layouts: list[mig_pb2.MigLayoutChange] = field(default_factory=list)
    tenants: list[tenant_pb2.TenantChange] = field(default_factory=list)
    reservations: list[reservation_pb2.ReservationChange] = field(default_factory=list)
    owner_loads: list[capacity_pb2.OwnerLoadChange] = field(default_factory=list)
    pool_members: list[pool_pb2.PoolMembersChange] = field(default_factory=list)
    submissions: list[SubmissionChange] = field(default_factory=list)
    jobs: list[JobChange] = field(default_factory=list)
    unwatched: list[journal_pb2.JournalRecord] = field(default_factory=list)
    """The changes to what has no watch of its own, such as downtimes. They only show that no revision is missing."""
    metered_from: dict[str, int] = field(default_factory=dict)
    """Readings have no events. Whoever knows can give the scheduler's revision at each card's first."""

    def of_scheduler(self):
        changes = [*self.allocations, *self.marks, *self.alarms, *self.pools, *self.layouts]
        changes += [*self.tenants, *self.reservations, *self.owner_loads, *self.pool_members, *self.unwatched]
        changes += [*self.submissions, *self.jobs]
        return sorted(changes, key=lambda change: change.event.revision)


def fetch_history(server, *, inventory=None, facility=None, attestation=None):
    """`server` is the scheduler's address, and that of each service that is not given."""
    history = History()
    # The scheduler goes first, so that the facts fetched after it reach the basis of every grant.
    with grpc.insecure_channel(server, _OPTIONS) as channel:
        watch, request = SchedulerServiceStub(channel).WatchAllocations, scheduler_pb2.WatchAllocationsRequest
        newest = _newest_revision(watch, request)
        history.allocations = _changes(watch, request, newest)
        history.marks, history.alarms, history.pools, history.layouts, *of_tenancy = _shared_changes(
            [
                (MaintenanceServiceStub(channel).WatchOfflineMarks, maintenance_pb2.WatchOfflineMarksRequest),
                (SchedulerServiceStub(channel).WatchPowerAlarms, scheduler_pb2.WatchPowerAlarmsRequest),
                (PoolServiceStub(channel).WatchPools, pool_pb2.WatchPoolsRequest),
                (MigServiceStub(channel).WatchMigLayouts, mig_pb2.WatchMigLayoutsRequest),
                (TenantServiceStub(channel).WatchTenants, tenant_pb2.WatchTenantsRequest),
                (ReservationServiceStub(channel).WatchReservations, reservation_pb2.WatchReservationsRequest),
                (CapacityServiceStub(channel).WatchOwnerLoads, capacity_pb2.WatchOwnerLoadsRequest),
                (PoolServiceStub(channel).WatchPoolMembers, pool_pb2.WatchPoolMembersRequest),
            ],
            newest,
            total=newest - len(history.allocations),
        )
        history.tenants, history.reservations, history.owner_loads, history.pool_members = of_tenancy
        if len(history.of_scheduler()) < newest:
            _add_from_journal(history, channel, newest)
    history.nodes = _all(inventory or server, InventoryServiceStub, "WatchNodes", inventory_pb2.WatchNodesRequest)
    history.facility = _all(facility or server, FacilityServiceStub, "WatchFacility", facility_pb2.WatchFacilityRequest)
    history.verdicts = _all(
        attestation or server, AttestationServiceStub, "WatchVerdicts", attestation_pb2.WatchVerdictsRequest
    )
    return history


class BrokenHistoryError(Exception):
    """The stored events cannot be put together."""


def with_shard_changes(changes, of_shards):
    """Adds the whole allocation that each (event, ShardProgress) left, unless the changes have that revision."""
    by_revision, latest = {change.event.revision: change for change in changes}, {}
    steps = {event.revision: (event, progress) for event, progress in of_shards}
    for revision in sorted(by_revision.keys() | steps.keys()):
        if revision not in by_revision:
            event, progress = steps[revision]
            if progress.allocation_id not in latest:
                raise BrokenHistoryError(f"the grant of {progress.allocation_id} was lost, though its shard has events")
            by_revision[revision] = AllocationChange(event=event, allocation=latest[progress.allocation_id])
            by_revision[revision].allocation.shards[progress.rank].CopyFrom(progress.shard)
            by_revision[revision].allocation.revision = revision
        latest[by_revision[revision].allocation.id] = by_revision[revision].allocation
    return [by_revision[revision] for revision in sorted(by_revision)]


def _add_from_journal(history, channel, newest):
    """What has no watch, and the shards' own events, since a watch leaves out some of a large job's."""
    request, of_shards = journal_pb2.WatchJournalRequest(journal="scheduler"), []
    stream = JournalServiceStub(channel).WatchJournal(request, timeout=_TIMEOUT_SECONDS)
    try:
        for record in (record for response in stream for record in response.records):
            if record.event.action.startswith(("downtime.", "tenant.barred", "tenant.unbarred", "price.", "currency.")):
                history.unwatched.append(record)
            elif record.resource.Unpack(submission := Submission()):
                history.submissions.append(SubmissionChange(record.event, submission))
            elif record.resource.Unpack(job := JobRecord()):
                history.jobs.append(JobChange(record.event, job))
            elif record.resource.Unpack(progress := ShardProgress()):
                of_shards.append((record.event, progress))
            if record.event.revision >= newest:
                break
    finally:
        stream.cancel()
    history.allocations = with_shard_changes(history.allocations, of_shards)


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


def _changes(watch, request, newest):
    stream, changes = _from_the_start(watch, request), []
    try:
        for batch in _batches(stream, newest):
            changes += batch
    finally:
        stream.cancel()
    return changes


def _shared_changes(watches, newest, total):
    """Reads watches that share revisions side by side. Counting saves waiting for each one's heartbeat."""
    found = [[] for _ in watches]
    if not total:
        return found
    streams = [_from_the_start(watch, request) for watch, request in watches]

    def cancel():
        for stream in streams:
            stream.cancel()

    def read(stream, changes):
        try:
            for batch in _batches(stream, newest):
                changes += batch
                if sum(map(len, found)) >= total:
                    cancel()
        except grpc.RpcError:
            if sum(map(len, found)) < total:
                raise

    try:
        with ThreadPoolExecutor(len(streams)) as threads:
            list(threads.map(read, streams, found))
    finally:
        cancel()
    return found


def _from_the_start(watch, request):
    return watch(request(start=WatchStart(after_revision=0)), timeout=_TIMEOUT_SECONDS)


def _batches(stream, newest):
    for response in stream:
        yield [change for change in response.changes if change.event.revision <= newest]
        if response.position.revision >= newest:
            return
    raise ConnectionError(f"the watch ended before revision {newest}")
