"""The Python SDK of Rackwise.

with Client() as client, client.allocate(job("train", gpus=2, lease=60)) as grant:
    train(grant.node, grant.uuids)

These names are public, with `rackwise.job_secrets` and the messages in `rackwise.v1`. All else is private.
"""

from rackwise._sdk.async_client import AsyncClient, AsyncGrant
from rackwise._sdk.client import Client, Grant
from rackwise._sdk.jobs import job
from rackwise.errors import (
    AlreadyExistsError,
    DeadlineExceededError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    RackwiseError,
    RefusedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
)
from rackwise.facts.sign_in_keys import new_sign_in_key
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.device_pb2 import Device
from rackwise.v1.execute_pb2 import Workload
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.job_pb2 import Job
from rackwise.v1.patch_pb2 import FieldReset
from rackwise.v1.pool_pb2 import Pool
from rackwise.v1.power_pb2 import Budget, Meter
from rackwise.v1.price_pb2 import Price
from rackwise.v1.reservation_pb2 import Reservation
from rackwise.v1.sign_in_pb2 import GroupMapping, IdentityProvider
from rackwise.v1.submission_pb2 import JobRecord, Submission
from rackwise.v1.tenant_pb2 import Guarantee, Quota, Tenant, TenantUser

__all__ = [
    "Allocation",
    "AlreadyExistsError",
    "AsyncClient",
    "AsyncGrant",
    "Budget",
    "Client",
    "DeadlineExceededError",
    "Device",
    "FailedPreconditionError",
    "FieldReset",
    "Grant",
    "GroupMapping",
    "Guarantee",
    "IdentityProvider",
    "InternalError",
    "InvalidArgumentError",
    "Job",
    "JobRecord",
    "Meter",
    "Node",
    "NotFoundError",
    "PermissionDeniedError",
    "Pool",
    "Price",
    "Quota",
    "RackwiseError",
    "RefusedError",
    "Reservation",
    "Submission",
    "Tenant",
    "TenantUser",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "Workload",
    "job",
    "new_sign_in_key",
]
