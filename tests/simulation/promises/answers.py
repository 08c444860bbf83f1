"""An answer is stored before it is given. A call changes only what it names, once, and nothing if it is refused."""

from collections import defaultdict
from itertools import zip_longest

from rackwise.v1 import allocation_pb2 as states
from rackwise.v1.assignment_pb2 import ReportAssignmentRequest

# After these, a caller cannot know whether the call took effect.
IN_DOUBT = ("NOT_LEADER", "NO_SERVER")
_READS = ("Get", "List", "Explain")
_RELEASES = ("ReleaseRequest", "ForceReleaseRequest", "FailShardRequest")
_SETUP = ("mark", "layout", "reservation", "owner_load")


def _asks(call):
    """Each request for a job, with its own answer."""
    request, response = call.request, call.response
    if request.DESCRIPTOR.name == "BatchAllocateRequest":
        return list(zip_longest(request.requests, response.results if response else ()))
    return [(request, response)] if request.DESCRIPTOR.name in ("AllocateRequest", "AdoptRequest") else []


def _as_stored(allocation):
    """Where a job stands in the queue is worked out for each answer."""
    stored = states.Allocation()
    stored.CopyFrom(allocation)
    if stored.state == states.ALLOCATION_STATE_PENDING:
        stored.ClearField("waiting")
        stored.ClearField("explanation")
    if not stored.HasField("stop_time"):
        stored.ClearField("power")
    return stored


def lost_answers(world, history):
    changes, versions = history.of_scheduler(), defaultdict(list)
    for change in history.allocations:
        versions[change.allocation.id].append(change.allocation)

    def stored_by(key, revision):
        return [each for each in versions[key] if each.revision <= revision]

    for call in (each for each in world.record.calls if each.response is not None):
        response, kind, stored = call.response, call.request.DESCRIPTOR.name, changes[: call.stored_revision]
        shown = [each.allocation for each in getattr(response, "results", [response]) if hasattr(each, "allocation")]
        shown += response.allocations if kind == "ListAllocationsRequest" else ()
        for allocation in (each for each in shown if each.id):
            if _as_stored(allocation) not in stored_by(allocation.id, call.stored_revision):
                yield f"{call.name} was answered with {allocation.id} as it was not stored"
        if kind in (*_RELEASES, "ClaimShardRequest"):
            found = stored_by(call.request.allocation_id, call.stored_revision)
            if not (found and _is_done(call.request, found[-1])):
                yield f"{call.name}, a {kind} of {call.request.allocation_id}, was acknowledged and not stored"
        for field, value in _setup_in(response):
            if not any(getattr(change, field, None) == value for change in stored):
                yield f"{call.name} was answered with a {field} that was not stored"
    for assignment, revision in world.record.assigned:
        for each in assignment.shards:
            found = stored_by(each.allocation_id, min(revision, assignment.generation))
            if not found or found[-1].state != each.allocation_state or each.shard not in found[-1].shards:
                yield f"{assignment.node} was assigned {each.allocation_id} as it was not stored"


def _is_done(request, allocation):
    if request.DESCRIPTOR.name in _RELEASES:
        return allocation.state >= states.ALLOCATION_STATE_RELEASING
    return any(each.node == request.node and each.state != states.SHARD_STATE_BOOKED for each in allocation.shards)


def _setup_in(response):
    for field in _SETUP:
        if hasattr(response, field) and response.HasField(field):
            yield field, getattr(response, field)
    for difference in getattr(response, "differences", ()):
        if difference.HasField("after"):
            yield difference.after.DESCRIPTOR.name.lower(), difference.after


def unearned_changes(world, history):
    calls, owners, successors = {call.name: call for call in world.record.calls}, {}, {}
    for change in history.of_scheduler():
        event, call = change.event, calls.get(change.event.actor)
        subject = f"revision {event.revision}: {event.action}"
        if call and call.error and call.error.reason not in IN_DOUBT and not _goes_in_turns(call):
            yield f"{subject} is stored, though {call.name} was refused with {call.error.reason}"
        if call and call.request.DESCRIPTOR.name.startswith(_READS):
            yield f"{subject} comes of {call.name}, which only reads"
        if not call and any(hasattr(change, field) for field in ("mark", "pool", "tenant", "layout")):
            yield f"{subject} comes of no operator's call"
        if not hasattr(change, "allocation"):
            continue
        allocation = change.allocation
        successors[allocation.id] = allocation.successor_id
        for request_id in allocation.request_ids:
            if (first := owners.setdefault(request_id, allocation.id)) != allocation.id:
                yield f"{subject} gives {request_id} a second allocation, {allocation.id}, after {first}"
        if event.action == "allocation.reset" and not _reports_reset(call, allocation):
            yield f"{subject} frees a shard of {allocation.id} that its node did not report"
        # Any call about submissions also takes the others a step further.
        is_of_submissions = call and call.request.DESCRIPTOR.file.name.endswith("submission.proto")
        if (
            call
            and not (is_of_submissions and allocation.HasField("attempt"))
            and not _concerns(call, allocation, successors)
        ):
            yield f"{subject} of {allocation.id} comes of {call.name}, which did not ask for it"
    for call in world.record.calls:
        for request, answer in _asks(call):
            is_given = answer and answer.allocation.id and not getattr(request, "validate_only", False)
            if is_given and owners.get(request.request_id) != answer.allocation.id:
                yield f"{call.name} was given {answer.allocation.id}, which is not what {request.request_id} made"


def _goes_in_turns(call):
    """A batch's earlier turns are stored when a later one fails."""
    return call.request.DESCRIPTOR.name == "BatchAllocateRequest"


def _reports_reset(call, allocation):
    resets = call.request.resets if call and isinstance(call.request, ReportAssignmentRequest) else ()
    return any(each.allocation_id == allocation.id and not each.error for each in resets)


def _concerns(call, allocation, successors):
    if asks := _asks(call):
        return any(
            request.request_id in allocation.request_ids
            and not getattr(request, "validate_only", False)
            and not (answer and not answer.allocation.id)
            for request, answer in asks
        )
    if key := getattr(call.request, "allocation_id", ""):
        while key and key != allocation.id:
            key = successors.get(key)
        return bool(key)
    return isinstance(call.request, ReportAssignmentRequest) or call.request.DESCRIPTOR.name == "TakeOfflineRequest"
