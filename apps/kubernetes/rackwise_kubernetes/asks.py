"""Pure rules: the job that a pod asks for through its claim, and the marks by which that job is known again."""

from typing import NamedTuple

import rackwise
from rackwise import Allocation, FailedPreconditionError, InvalidArgumentError
from rackwise.facts.kubernetes import CLAIM, DRIVER
from rackwise.v1.job_pb2 import WORKLOAD_CLASS_INTERACTIVE
from rackwise.v1.scheduler_pb2 import AllocateRequest
from rackwise_kubernetes.objects import PREFIX, Claim, Namespace, Pod
from rackwise_kubernetes.parameters import Parameters, read_parameters

# Labels of a namespace.
TENANT = f"{PREFIX}tenant"
TRUSTED = f"{PREFIX}trusted"

# Annotations of a job.
CLUSTER = f"{PREFIX}kubernetes-cluster"
POD = f"{PREFIX}kubernetes-pod"
POD_UID = f"{PREFIX}kubernetes-pod-uid"

MAX_GPUS = 32
"""A claim's status holds no more devices."""

_NAME_CHARS_IN_ID = 128


class PodId(NamedTuple):
    key: str
    uid: str


def id_of(pod: Pod) -> PodId:
    return PodId(pod.key, pod.metadata.uid)


def pod_of(allocation: Allocation, cluster_id: str) -> PodId | None:
    """None unless this cluster's bridge booked it. A tenant's own caller can write any annotation."""
    marks = allocation.job.annotations
    if allocation.asked_by_tenant or marks.get(CLUSTER) != cluster_id or not (marks.get(POD) and marks.get(POD_UID)):
        return None
    return PodId(marks[POD], marks[POD_UID])


def read_ask(pod: Pod, claim: Claim | None, namespace: Namespace, cluster_id: str) -> AllocateRequest:
    if len(pod.spec.resource_claims) > 1:
        raise InvalidArgumentError(f"the pod has {len(pod.spec.resource_claims)} resource claims; the limit is 1")
    if not pod.claim_name:
        raise FailedPreconditionError("the pod's ResourceClaim has not been made from its template yet")
    if claim is None:
        raise FailedPreconditionError(f"there is no ResourceClaim {pod.claim_name} in the pod's namespace")
    _require_free(claim, pod)
    gpus, asked, own = _count(claim), _parameters(claim), pod.metadata
    job = rackwise.job(
        f"{own.namespace}/{own.name[:_NAME_CHARS_IN_ID]}/{own.uid[:8]}",
        tenant=namespace.metadata.labels.get(TENANT) or own.namespace,
        user=f"system:serviceaccount:{own.namespace}:{pod.spec.service_account_name[:_NAME_CHARS_IN_ID] or 'default'}",
        grace=min(pod.spec.termination_grace_period_seconds, 1 << 31),
        annotations={CLUSTER: cluster_id, POD: pod.key, POD_UID: own.uid, CLAIM: claim.metadata.uid},
        gpus=gpus,
        models=asked.models,
        min_memory_mib=asked.min_memory,
        memory_mib=asked.memory,
        compute_milli=asked.compute,
        time_slice_ms=asked.time_slice_ms,
        mig=asked.mig,
        mig_memory_mib=asked.mig_memory,
        virtual=asked.virtual,
        spill_mib=asked.spill,
        no_shim=asked.no_shim,
        pool=asked.pool,
        selector=asked.selector,
        batch=asked.workload_class == "batch",
        external=asked.external,
        trust=asked.trust,
        max_verdict_age=asked.max_verdict_age_seconds,
        spread_group=asked.spread_group,
        min_available=asked.min_available,
        power_watts=asked.watts,
        min_gpu_watts=asked.min_gpu_watts,
        full_power=asked.full_power,
        priority=asked.priority,
        preemptible=asked.preemptible,
        max_duration=asked.max_duration_seconds,
    )
    if asked.workload_class == "interactive":  # Left out, it is the first class that the tenant may use.
        job.workload_class = WORKLOAD_CLASS_INTERACTIVE
    labels = namespace.metadata.labels
    return AllocateRequest(job=job, for_tenant=labels.get(TRUSTED) != "true", tenant_unverified=not labels.get(TENANT))


def _require_free(claim: Claim, pod: Pod) -> None:
    if claim.metadata.deletion_timestamp:
        raise FailedPreconditionError(f"ResourceClaim {claim.metadata.name} is being deleted")
    if other := next((each for each in claim.status.reserved_for if each.uid != pod.metadata.uid), None):
        raise claim_in_use(claim, other.name)


def claim_in_use(claim: Claim, pod_name: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"ResourceClaim {claim.metadata.name} is in use by pod {pod_name}, and serves one pod at a time; "
        "a ResourceClaimTemplate gives each pod its own"
    )


def _count(claim: Claim) -> int:
    devices = claim.spec.devices
    if len(devices.requests) != 1 or not (request := devices.requests[0].exactly):
        raise InvalidArgumentError("the claim must have one request, of the kind `exactly`")
    if request.device_class_name != DRIVER:
        raise InvalidArgumentError(
            f"the claim's class is {request.device_class_name}; this scheduler has only {DRIVER}"
        )
    if request.selectors or devices.constraints or request.admin_access or request.allocation_mode != "ExactCount":
        raise InvalidArgumentError(
            "the claim cannot have selectors, constraints, adminAccess or allocationMode All: use count and parameters"
        )
    if request.count > MAX_GPUS:
        raise InvalidArgumentError(f"the claim's count is {request.count}; the limit is {MAX_GPUS}")
    return request.count


def _parameters(claim: Claim) -> Parameters:
    configs = [each.opaque for each in claim.spec.devices.config if each.opaque]
    # Another name is a slip, and passing over it would hand out whole cards.
    if len(configs) > 1 or any(each.driver != DRIVER for each in configs):
        raise InvalidArgumentError(f"the claim may have one config, whose driver must be {DRIVER}")
    return read_parameters(configs[0].parameters if configs else {})
