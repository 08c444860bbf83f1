"""All that a page can ask for. The services decide whether its user may, and whether the input is good."""

from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from rackwise import AsyncClient
from rackwise.v1 import (
    credential_pb2,
    facility_pb2,
    inventory_pb2,
    maintenance_pb2,
    pool_pb2,
    price_pb2,
    reservation_pb2,
    scheduler_pb2,
    submission_pb2,
    tenant_pb2,
)
from rackwise_console.actions import amounts, job_output, joining, moves, pools, several_nodes, submitting, tenants
from rackwise_console.plain import Json, filled, plain

Action = Callable[[AsyncClient, Json], Awaitable[Json]]


def _passed_on(request: type[Message], *answer: str) -> Action:
    """One call, whose request the page writes as protobuf JSON."""

    async def act(client: AsyncClient, content: Json) -> Json:
        response = await client.call(filled(request(), content))
        return plain(response, *answer) | {"enforced": getattr(response, "enforced", True)}

    return act


ACTIONS: dict[str, Action] = {
    "hold-domain": _passed_on(facility_pb2.HoldDomainRequest),
    "unhold-domain": _passed_on(facility_pb2.UnholdDomainRequest),
    "set-budget": _passed_on(facility_pb2.ApplyBudgetsRequest),
    "curtail-domain": _passed_on(facility_pb2.CurtailDomainRequest),
    "end-curtailment": _passed_on(facility_pb2.EndCurtailmentRequest),
    "find-domains": _passed_on(facility_pb2.ListDomainsRequest),
    "preview-drain": _passed_on(maintenance_pb2.PreviewDrainRequest),
    "preview-move": moves.preview,
    "request-check": _passed_on(inventory_pb2.RequestCheckRequest),
    "label-node": _passed_on(inventory_pb2.LabelNodeRequest),
    "clear-quarantine": _passed_on(inventory_pb2.ClearQuarantineRequest),
    "take-offline": _passed_on(maintenance_pb2.TakeOfflineRequest),
    "bring-online": _passed_on(maintenance_pb2.BringOnlineRequest),
    "preview-nodes": several_nodes.preview,
    "take-nodes-offline": several_nodes.take_offline,
    "bring-nodes-online": several_nodes.bring_online,
    "would-fit": submitting.fit,
    "submit": submitting.submit,
    "job-draft": submitting.draft,
    "read-output": job_output.read,
    "stop": _passed_on(submission_pb2.StopSubmissionRequest),
    "scale": _passed_on(submission_pb2.ScaleSubmissionRequest),
    "release": _passed_on(scheduler_pb2.ReleaseRequest),
    "evict": _passed_on(scheduler_pb2.EvictRequest),
    "read-amounts": amounts.read,
    "join-command": joining.join_command,
    "create-pool": pools.create,
    "apply-pools": _passed_on(pool_pb2.ApplyPoolsRequest, "warnings", "differences"),
    "add-to-pool": pools.add_members,
    "remove-from-pool": pools.remove_members,
    "create-tenant": tenants.create,
    "apply-tenants": _passed_on(tenant_pb2.ApplyTenantsRequest),
    "set-user": _passed_on(tenant_pb2.SetTenantUserRequest),
    "apply-prices": _passed_on(price_pb2.ApplyPricesRequest),
    "usage-csv": tenants.usage_csv,
    "reserve": _passed_on(reservation_pb2.CreateReservationRequest),
    "cancel-reservation": _passed_on(reservation_pb2.CancelReservationRequest),
    "create-token": _passed_on(credential_pb2.CreateTokenRequest),
    "made-with": tenants.made_with,
    "revoke": _passed_on(credential_pb2.RevokeCredentialsRequest),
    "confirm-token": _passed_on(credential_pb2.ConfirmTokensRequest),
}
