"""The filters of the ledger's list. The database holds nothing to search by, so each entry is opened."""

from collections.abc import Callable

from rackwise.audit.entries import resource_of, subjects_of, tenant_of
from rackwise.facts.names import check_text
from rackwise.runtime.server.durations import time_ns
from rackwise.v1 import ledger_pb2 as pb


def entry_filter(request: pb.ListLedgerEntriesRequest) -> Callable[[pb.LedgerEntry], bool]:
    action, actor, subject, tenant = request.action, request.actor, request.subject, request.tenant
    for field in ("action", "actor", "subject", "tenant"):
        check_text(field, getattr(request, field))
    start_ns = time_ns("start_time", request.start_time)
    end_ns = time_ns("end_time", request.end_time) if request.HasField("end_time") else float("inf")

    def matches(entry: pb.LedgerEntry) -> bool:
        record, event = entry.record, entry.record.event
        if action not in ("", event.action, event.action.partition(".")[0]) or actor not in ("", event.actor):
            return False
        if not start_ns <= event.time.ToNanoseconds() < end_ns:
            return False
        resource = resource_of(record) if subject or tenant else None
        return tenant in ("", tenant_of(resource)) and (subject in ("", record.key) or subject in subjects_of(resource))

    return matches
