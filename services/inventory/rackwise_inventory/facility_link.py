"""Asks facility what restricts a node's domains, and makes sure that the answer still holds when it is used."""

from collections.abc import Awaitable, Callable

import grpc

from rackwise.errors import UnavailableError
from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.telemetry.tracing import trace_metadata
from rackwise.v1.facility_pb2 import DomainRestrictions, FindRestrictionsRequest, FindRestrictionsResponse
from rackwise.v1.facility_pb2_grpc import FacilityServiceStub
from rackwise_inventory.moves import Move, Restrictions
from rackwise_inventory.occupancy import Occupancy

_TIMEOUT_SECONDS = 3.0
_MOST_TRIES = 5


class FacilityLink:
    def __init__(self, peers: Peers, occupancy: Occupancy) -> None:
        self.find: Callable[[FindRestrictionsRequest], Awaitable[FindRestrictionsResponse]] = self._call
        self._peers, self._occupancy = peers, occupancy
        self._voidings = 0

    def void_answers(self) -> None:
        """Facility is about to restrict a domain, so what it has said until now may be out of date."""
        self._voidings += 1

    async def restrictions(self, move_now: Callable[[], Move]) -> Restrictions:
        """The caller must store the move before it next awaits anything."""
        for _ in range(_MOST_TRIES):
            move, voidings = move_now(), self._voidings
            if not move.depends_on_restrictions(self._occupancy):
                return {}
            response = await self.find(
                FindRestrictionsRequest(node=move.node, present_domains=move.present, wanted_domains=move.wanted)
            )
            if (move, voidings) == (move_now(), self._voidings):
                return {each.domain: _in_words(each) for each in response.domains}
        raise UnavailableError("budgets and holds kept changing while the node's domains were checked; try again")

    async def _call(self, request: FindRestrictionsRequest) -> FindRestrictionsResponse:
        facility = FacilityServiceStub(self._peers.channel("facility"))
        try:
            return await facility.FindRestrictions(request, timeout=_TIMEOUT_SECONDS, metadata=trace_metadata())
        except grpc.aio.AioRpcError:
            raise UnavailableError(
                f"the domains of node {request.node} cannot change until facility has said which budgets and holds "
                "they have: is facility running?",
                reason="STALE_VIEW",
                metadata={"service": "facility"},
            ) from None


def _in_words(found: DomainRestrictions) -> tuple[str, ...]:
    kinds = {"a budget": found.budgeted, "a hold": found.held, "a mark that it is down": found.down}
    return tuple(words for words, applies in kinds.items() if applies)
