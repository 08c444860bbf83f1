"""Reads a request for devices, within what its caller may ask."""

from rackwise.errors import invalid_field
from rackwise.facts.names import check_count, check_name, check_text
from rackwise.limits import MAX_ID_BYTES, MAX_NODES, MAX_STORED_NODES_BYTES
from rackwise.runtime.access import callers as access
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.durations import duration_ns
from rackwise.v1.job_pb2 import LIFETIME_ATTEMPT
from rackwise.v1.scheduler_pb2 import AllocateRequest
from rackwise.v1.submission_pb2 import Submission
from rackwise_scheduler.decisions.plans import Ask
from rackwise_scheduler.spec.jobs import DEFAULT_TENANT, read_job
from rackwise_scheduler.spec.submission_terms import limit_submission
from rackwise_scheduler.spec.tenant_terms import entitled, require_may_start
from rackwise_scheduler.spec.time_limits import time_limits
from rackwise_scheduler.state.state import State

_ANY_NODE = frozenset[str]()


def read_ask(
    state: State,
    request: AllocateRequest,
    *,
    adopting: bool = False,
    may_be_retry: bool = True,
    submission: Submission | None = None,
) -> Ask:
    given, own_tenant, user = request.job, access.caller_tenant(), access.caller_name()
    if own_tenant:
        given, user = copy_of(given), access.own_user()
        given.tenant = access.own_tenant(given.tenant)
        access.require_user(given.user or user)
    if given.lifetime == LIFETIME_ATTEMPT:
        raise invalid_field("job.lifetime", "cannot be that of an attempt, which only a submission makes")
    own_caller = bool(own_tenant) or request.for_tenant
    if own_caller and given.pool:
        check_name("job.pool", given.pool)
        state.sharing.require_visible(given.pool, given.tenant or DEFAULT_TENANT)
    tenancy = state.tenancy
    if own_caller or tenancy.tenants.latest:
        given = entitled(given, tenancy.tenant(given.tenant or DEFAULT_TENANT), own_caller=own_caller)
    trusted = access.caller_may(access.Permission.DECLARE_POWER) and not request.for_tenant
    job, demand = read_job(given, user, trusted_to_declare=trusted)
    # A retry of a call that was granted gets its allocation, whatever has become of the tenant since.
    live = state.bookings.of_job(job.tenant, job.id) if may_be_retry else None
    limits = time_limits(state.sharing.pools.latest.get(job.pool), tenancy.tenants.latest.get(job.tenant))
    if live is not None:
        may_have_default = limits.default_ns or request.request_id in live.request_ids
        if may_have_default and live.job.HasField("max_duration") and not job.HasField("max_duration"):
            job.max_duration.CopyFrom(live.job.max_duration)
    else:
        if request.tenant_unverified:
            tenancy.require_no_terms(job.tenant)
        tenancy.require_known(job.tenant, own_caller=own_caller)
        if not adopting and (tenant := tenancy.tenants.latest.get(job.tenant)):
            require_may_start(tenant, job.pool)
            state.spending.require_money(job.tenant)
        if submission is not None:
            limit_submission(submission, job, limits)
        elif not adopting:
            limits.apply(job)
    check_text("request_id", request.request_id, MAX_ID_BYTES)
    timeout_ns = duration_ns("queue_timeout", request.queue_timeout) if request.HasField("queue_timeout") else 0
    if timeout_ns and not request.queue:
        raise invalid_field("queue_timeout", "needs queue")
    allowed = _allowed_nodes(request, is_stored=request.queue or job.requeue) if request.allowed_nodes else _ANY_NODE
    declines_lease = given.HasField("lease") and not job.HasField("lease")
    asked = request.request_id, allowed, request.validate_only, request.queue, timeout_ns
    return Ask(job, demand, *asked, by_tenant=bool(own_tenant), declines_lease=declines_lease)


def _allowed_nodes(request: AllocateRequest, *, is_stored: bool) -> frozenset[str]:
    check_count("allowed_nodes", request.allowed_nodes, MAX_NODES)
    allowed = frozenset(request.allowed_nodes)
    if is_stored and sum(map(len, allowed)) > MAX_STORED_NODES_BYTES:
        raise invalid_field(
            "allowed_nodes", f"has over {MAX_STORED_NODES_BYTES} bytes, too many to queue; use a selector"
        )
    return allowed
