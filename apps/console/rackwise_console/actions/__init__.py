"""All that a page can ask for. The services decide whether its user may, and whether the input is good."""

from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from rackwise import AsyncClient
from rackwise.v1 import facility_pb2, inventory_pb2, maintenance_pb2, scheduler_pb2
from rackwise_console.actions import amounts, joining, pools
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
    "set-budget": _passed_on(facility_pb2.ApplyBudgetsRequest, "warnings"),
    "label-node": _passed_on(inventory_pb2.LabelNodeRequest, "enforced", "warnings"),
    "clear-quarantine": _passed_on(inventory_pb2.ClearQuarantineRequest, "enforced"),
    "take-offline": _passed_on(maintenance_pb2.TakeOfflineRequest),
    "bring-online": _passed_on(maintenance_pb2.BringOnlineRequest),
    "explain": _passed_on(scheduler_pb2.ExplainRequest),
    "release": _passed_on(scheduler_pb2.ReleaseRequest, "enforced"),
    "evict": _passed_on(scheduler_pb2.EvictRequest, "enforced"),
    "read-amounts": amounts.read,
    "join-command": joining.join_command,
    "create-pool": pools.create,
    "delete-pool": pools.delete,
    "set-pool-terms": pools.set_terms,
    "add-to-pool": pools.add_members,
    "remove-from-pool": pools.remove_members,
}
