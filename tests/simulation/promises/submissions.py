"""A submit is stored once, before its answer. No job runs twice at once unless it asked, nor before its stored word."""

from collections import defaultdict
from itertools import combinations
from math import inf

from rackwise.v1.scheduler_pb2 import ForceReleaseRequest
from rackwise.v1.submission_pb2 import SubmitRequest
from tests.simulation.promises.answers import IN_DOUBT


def wrong_runs(world, history):
    stored_at, made_by, newest = {}, defaultdict(set), {}
    for change in history.submissions:
        stored_at.setdefault(change.submission.request_id, change.event.revision)
        made_by[change.submission.request_id].add((change.submission.id, change.submission.version))
        newest[change.submission.id] = change.submission
    yield from (f"{key} took effect twice" for key, made in made_by.items() if len(made) > 1)
    yield from (f"{each.job.id} never ended" for each in newest.values() if not each.HasField("end_time"))
    for call in world.record.calls:
        is_answered = isinstance(call.request, SubmitRequest) and call.response is not None
        if is_answered and stored_at.get(call.request.request_id, inf) > call.stored_revision:
            yield f"{call.name} was answered with a submission that was not stored"
    started_at, of_job = {}, defaultdict(list)
    for change in history.allocations:
        if change.allocation.attempt.HasField("start"):
            started_at.setdefault(change.allocation.id, change.event.revision)
    answered = (call.request for call in world.record.calls if call.error is None or call.error.reason in IN_DOUBT)
    forced = {each.allocation_id for each in answered if isinstance(each, ForceReleaseRequest)}
    for process in world.record.processes:
        of_job[process.terms.submission_id, process.terms.index].append(process)
        if started_at.get(process.allocation_id, inf) > process.stored_revision:
            yield f"{process.allocation_id} ran before its start was stored"
    for (key, _), processes in of_job.items():
        may_overlap = newest[key].HasField("replace_after") or newest[key].HasField("service")
        for earlier, later in combinations(processes, 2):
            overlaps = earlier.allocation_id != later.allocation_id and later.started_at < earlier.ended_at
            if overlaps and not (may_overlap or earlier.allocation_id in forced):
                yield f"{later.allocation_id} ran beside {earlier.allocation_id}, an earlier attempt of its job"
