"""Reads the scheduler's history from its file, with none of the scheduler's code."""

import sqlite3
from contextlib import closing

from rackwise.v1 import (
    allocation_pb2,
    capacity_pb2,
    maintenance_pb2,
    mig_pb2,
    pool_pb2,
    reservation_pb2,
    scheduler_pb2,
    tenant_pb2,
)
from rackwise.v1.event_pb2 import Event
from rackwise.v1.journal_pb2 import JournalRecord
from rackwise.v1.submission_pb2 import JobRecord, Submission
from tests.checker import History
from tests.checker.history import JobChange, SubmissionChange, with_shard_changes

# By table: the history's list, the kind of its changes, and their field for the resource.
_TABLES = {
    "allocations": ("allocations", allocation_pb2.AllocationChange, "allocation"),
    "offline_marks": ("marks", maintenance_pb2.OfflineMarkChange, "mark"),
    "power_alarms": ("alarms", scheduler_pb2.PowerAlarmChange, "alarm"),
    "pools": ("pools", pool_pb2.PoolChange, "pool"),
    "pool_members": ("pool_members", pool_pb2.PoolMembersChange, "members"),
    "mig_layouts": ("layouts", mig_pb2.MigLayoutChange, "layout"),
    "tenants": ("tenants", tenant_pb2.TenantChange, "tenant"),
    "reservations": ("reservations", reservation_pb2.ReservationChange, "reservation"),
    "owner_loads": ("owner_loads", capacity_pb2.OwnerLoadChange, "owner_load"),
}


def read_store(path):
    """The history, and the problem of each row that is not what its last event says."""
    history, last, of_shards = History(), {}, []
    with closing(sqlite3.connect(path)) as store:
        events = "SELECT revision, time_ns, actor, action, removed, collection, key, body FROM events ORDER BY revision"
        for revision, time_ns, actor, action, removed, table, key, body in store.execute(events):
            event = Event(revision=revision, actor=actor, action=action, removed=bool(removed))
            event.time.FromNanoseconds(time_ns)
            last[table, key] = None if removed else body
            if table == "shards":
                of_shards.append((event, allocation_pb2.ShardProgress.FromString(body)))
            elif table == "submissions":
                history.submissions.append(SubmissionChange(event, Submission.FromString(body)))
            elif table == "jobs":
                history.jobs.append(JobChange(event, JobRecord.FromString(body)))
            elif table in _TABLES:
                name, kind, field = _TABLES[table]
                getattr(change := kind(event=event), field).ParseFromString(body)
                getattr(history, name).append(change)
                for rank in range(len(change.allocation.shards) if table == "allocations" else 0):
                    last["shards", f"{key}/{rank}"] = None  # The allocation's row has absorbed it.
            else:
                del last[table, key]
                history.unwatched.append(JournalRecord(event=event, key=key))
        history.allocations = with_shard_changes(history.allocations, of_shards)
        rows = {
            (table, key): body
            for table in (*_TABLES, "shards", "submissions", "jobs")
            for key, body in store.execute(f"SELECT key, body FROM {table}")
        }
    wrong = [key for key in sorted(last.keys() | rows.keys()) if last.get(key) != rows.get(key)]
    return history, [f"the row {key} of {table} is not what its events say" for table, key in wrong]
