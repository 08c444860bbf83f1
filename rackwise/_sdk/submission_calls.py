"""The operations on submissions and their jobs. A submission is named by itself, by its id, or by its name."""

import secrets
from collections.abc import Iterable
from datetime import datetime

from rackwise._sdk.shapes import Call, Listing, Seconds, Watch, as_list, duration, timestamp
from rackwise.errors import InvalidArgumentError, invalid_field
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.execute_pb2 import Workload
from rackwise.v1.job_pb2 import Job

Named = pb.Submission | str


def _name_of(submission: Named) -> str:
    return submission if isinstance(submission, str) else submission.id


def _submission(response: pb.SubmitResponse) -> pb.Submission:
    return response.submission


def submit(
    job: Job,
    workload: Workload | Iterable[str],
    *,
    array: range | None = None,
    most_at_once: int = 0,
    after: Named | Iterable[Named] = (),
    after_any: Named | Iterable[Named] = (),
    retries: int = 0,
    backoff: Seconds | None = None,
    replace_after: Seconds | None = None,
    requeue: bool = True,
    timeout: Seconds | None = None,
    queue_timeout: Seconds | None = None,
    allowed_nodes: Iterable[str] = (),
    replicas: int | None = None,
    port: int | None = None,
    ready_path: str = "",
    max_unavailable: int = 0,
    update: bool = False,
    only_if_free: bool = False,
    validate_only: bool = False,
    request_id: str = "",
) -> Call[pb.Submission]:
    """Stores a workload, or a program with its arguments, under the job's id. It starts with no caller attached.

    It waits until all of `after` have succeeded, and all of `after_any` have ended. `replicas` makes it a service,
    whose replicas are ready once they answer on `port`, where 0 means a free one, or a GET of `ready_path` there.
    """
    try:
        submission = pb.Submission(
            job=job,
            array=_array(array, most_at_once),
            after=[*_dependencies(after, any_end=False), *_dependencies(after_any, any_end=True)],
            retries=retries,
            backoff=duration(backoff),
            service=_service(replicas, port, ready_path, max_unavailable),
            replace_after=duration(replace_after),
            timeout=duration(timeout),
            no_requeue=not requeue,
            allowed_nodes=as_list(allowed_nodes),
            queue_timeout=duration(queue_timeout),
        )
    except (ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"submission {job.id!r} has a value that does not fit its field: {error}") from None
    request = pb.SubmitRequest(
        submission=submission,
        workload=workload if isinstance(workload, Workload) else Workload(command=as_list(workload)),
        request_id=request_id or secrets.token_hex(12),
        validate_only=validate_only,
        update=update,
        only_if_free=only_if_free,
    )
    return Call(request, _submission)


def _array(indexes: range | None, most_at_once: int) -> pb.ArrayRange | None:
    if indexes is None:
        if most_at_once:
            raise invalid_field("most_at_once", "is only for an array")
        return None
    if not indexes or indexes.step != 1:
        raise invalid_field("submission.array", f"is {indexes}, but must have an index, and a step of 1")
    return pb.ArrayRange(first=indexes[0], last=indexes[-1], most_at_once=most_at_once)


def _dependencies(earlier: Named | Iterable[Named], *, any_end: bool) -> list[pb.Dependency]:
    each_one = [earlier] if isinstance(earlier, Named) else earlier
    return [pb.Dependency(name=_name_of(each), after_any_end=any_end) for each in each_one]


def _service(replicas: int | None, port: int | None, path: str, max_unavailable: int) -> pb.ServicePolicy | None:
    readiness = pb.Readiness(port=port or 0, http_path=path) if port is not None or path else None
    if replicas is not None:
        return pb.ServicePolicy(replicas=replicas, readiness=readiness, max_unavailable=max_unavailable)
    if readiness is not None or max_unavailable:
        raise invalid_field("replicas", "is required for a port, a path to check or max_unavailable")
    return None


def get_submission(submission: Named, *, tenant: str = "") -> Call[pb.Submission]:
    """As it is now, live or ended."""
    return Call(pb.GetSubmissionRequest(tenant=tenant, name=_name_of(submission)), _submission)


class _SubmissionWatch(Watch[pb.Submission]):
    _has_ended = False

    def receive(self, response: pb.WaitSubmissionResponse) -> pb.Submission:
        self.request.name = response.submission.id  # After a break, its name may be a newer one's.
        self._has_ended = response.submission.HasField("end_time")
        return response.submission

    def finish(self) -> bool:
        return self._has_ended


def watch_submission(submission: Named, *, tenant: str = "") -> Watch[pb.Submission]:
    """Now, after each change to it or to its jobs, and every 5 seconds, until it has ended."""
    return _SubmissionWatch(pb.WaitSubmissionRequest(tenant=tenant, name=_name_of(submission)), None)


def stop_submission(
    submission: Named, *, tenant: str = "", index: int | None = None, grace: Seconds | None = None
) -> Call[pb.Submission]:
    """Cancels its waiting jobs, and gives the running ones their grace. With `index`, only that job."""
    request = pb.StopSubmissionRequest(tenant=tenant, name=_name_of(submission), index=index, grace=duration(grace))
    return Call(request, _submission)


def scale_submission(submission: Named, replicas: int, *, tenant: str = "") -> Call[pb.Submission]:
    """Sets a service's number of replicas."""
    return Call(pb.ScaleSubmissionRequest(tenant=tenant, name=_name_of(submission), replicas=replicas), _submission)


def list_jobs(
    submission: Named = "",
    *,
    tenant: str = "",
    user: str = "",
    states: Iterable["pb.JobState.ValueType"] = (),
    since: datetime | None = None,
    until: datetime | None = None,
    index: int | None = None,
) -> Listing[pb.JobRecord]:
    """Oldest first. Without a submission, states or a time, those that wait or run."""
    request = pb.ListJobsRequest(
        tenant=tenant,
        user=user,
        name=_name_of(submission),
        states=states,
        since_time=timestamp(since),
        until_time=timestamp(until),
        index=index,
    )
    return Listing(request, lambda response: response.jobs)


def watch_jobs(
    submission: Named = "",
    *,
    tenant: str = "",
    user: str = "",
    states: Iterable["pb.JobState.ValueType"] = (),
    after_revision: int | None = None,
) -> Watch[pb.WatchJobsResponse]:
    """A snapshot of the live jobs, unless `after_revision` is given, and then each change."""
    request = pb.WatchJobsRequest(tenant=tenant, user=user, name=_name_of(submission), states=states)
    return Watch(request, after_revision)


def list_endpoints(service: Named, *, tenant: str = "") -> Call[list[pb.Endpoint]]:
    """The addresses of its ready replicas."""
    return Call(pb.GetEndpointsRequest(tenant=tenant, name=_name_of(service)), lambda found: list(found.endpoints))


class _EndpointWatch(Watch[list[pb.Endpoint]]):
    _last: list[pb.Endpoint] | None = None

    def receive(self, response: pb.WatchEndpointsResponse) -> list[pb.Endpoint] | None:
        earlier, self._last = self._last, list(response.endpoints)
        return None if self._last == earlier else list(self._last)

    def finish(self) -> bool:
        return True


def watch_endpoints(service: Named, *, tenant: str = "") -> Watch[list[pb.Endpoint]]:
    """That whole list, now and at each change, until the service has ended."""
    return _EndpointWatch(pb.WatchEndpointsRequest(tenant=tenant, name=_name_of(service)), None)
