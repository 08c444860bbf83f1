"""Holds what the callers were told against what was stored. The independent checker judges the history itself."""

from collections import defaultdict
from itertools import pairwise

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, END_REASON_RELEASED
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_UNSPECIFIED
from rackwise.v1.ledger_pb2 import VerifyLedgerRequest
from tests.checker import check
from tests.processes import eventually

JOURNALS = ("scheduler", "inventory", "facility", "attestation", "credentials")


def judge(told, history):
    yield from told.surprises
    yield from _lost_calls(told, history)
    yield from _double_bookings(told)
    yield from _ignored_holds(told)
    yield from check(history)


def judge_ledger(client, told):
    """It must verify, and hold each event of each journal once, in order."""
    eventually(lambda: not client.get_ledger_checkpoint().lagging_sources, 60)
    *_, verified = client.stream(VerifyLedgerRequest())
    yield from (f"the ledger does not verify: {fault.message}" for fault in verified.faults)
    revisions, keys = defaultdict(list), set()
    for entry in client.list_ledger_entries():
        revisions[entry.source].append(entry.record.event.revision)
        keys.add(entry.record.key)
    for journal in JOURNALS:
        if not revisions[journal] or revisions[journal] != list(range(1, len(revisions[journal]) + 1)):
            yield f"the ledger does not have each event of {journal} once"
    if missing := {*told.tokens, *(each.allocation.id for each in told.grants)} - keys:
        yield f"{len(missing)} acknowledged calls are not in the ledger, such as {min(missing)}"
    if lost := set(told.tokens) - {each.id for each in client.list_credentials()}:
        yield f"{len(lost)} acknowledged tokens were lost"


def _lost_calls(told, history):
    newest, ids_of_job = {}, defaultdict(set)
    for change in history.allocations:
        newest[change.allocation.id] = change.allocation
        if not change.allocation.HasField("attempt"):
            ids_of_job[change.allocation.job.id].add(change.allocation.id)
    for held in told.grants:
        given, stored = held.allocation, newest.get(held.allocation.id)
        if stored is None or _places(stored) != _places(given):
            yield f"the acknowledged grant of {given.job.id} was lost"
        elif held.released and stored.end_reason != END_REASON_RELEASED:
            yield f"the acknowledged release of {given.job.id} was lost: {stored.end_message or 'it is live'}"
        elif held.letting_go_at == float("inf") and stored.state != ALLOCATION_STATE_ACTIVE:
            yield f"{given.job.id} was ended though nobody released it: {stored.end_message}"
    yield from (f"{name} was asked for once, and granted twice" for name, ids in ids_of_job.items() if len(ids) > 1)
    yield from (f"{name} was refused, and yet booked" for name in told.refused_jobs if name in ids_of_job)
    if lost := set(told.labels) - {change.node.labels.get("step") for change in history.nodes}:
        yield f"{len(lost)} acknowledged labels were lost"
    if lost := {reason for _, reason in told.holds} - {change.fact.hold.reason for change in history.facility}:
        yield f"{len(lost)} acknowledged holds were lost"


def _double_bookings(told):
    """From the callers' notes alone: no two were ever sure of one card, if either had all of it."""
    holders = defaultdict(list)
    for held in told.grants:
        for _, uuid in _places(held.allocation):
            holders[uuid].append(held)
    for uuid, all_held in holders.items():
        for earlier, later in pairwise(sorted(all_held, key=lambda each: each.granted_at)):
            if later.granted_at < earlier.letting_go_at and (_is_whole(earlier) or _is_whole(later)):
                yield f"{uuid} was double-booked, to {earlier.allocation.job.id} and {later.allocation.job.id}"


def _ignored_holds(told):
    for rack, since, until in told.enforced_holds:
        for held in told.grants:
            is_within = since < held.asked_at and held.granted_at < until
            if is_within and any(node.startswith(rack) for node, _ in _places(held.allocation)):
                yield f"{held.allocation.job.id} was granted in {rack}, whose hold had been answered as enforced"


def _places(allocation):
    return [(shard.node, device.uuid) for shard in allocation.shards for device in shard.devices]


def _is_whole(held):
    return held.allocation.job.sharing.mode in (SHARING_MODE_UNSPECIFIED, SHARING_MODE_EXCLUSIVE)
