"""The servicer of ReservationService."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass

from rackwise.errors import missing
from rackwise.facts.names import check_name
from rackwise.runtime.access.callers import may_see, own_tenant
from rackwise.runtime.server.paging import Pager
from rackwise.runtime.timing.slices import Steps
from rackwise.v1 import reservation_pb2 as pb
from rackwise_scheduler.api.long_calls import durably
from rackwise_scheduler.api.watches import responses
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.planner import TooLongError
from rackwise_scheduler.spec.jobs import DEFAULT_TENANT
from rackwise_scheduler.spec.reservation_terms import is_open, read_reservation, window_of
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.views import require_fresh
from rackwise_scheduler.writer.reservations import ReservationWriter


@dataclass(frozen=True, slots=True)
class ReservationServicer:
    state: State
    decider: Decider
    writer: ReservationWriter

    async def CreateReservation(self, request: pb.CreateReservationRequest) -> pb.CreateReservationResponse:
        def choose(fork: Decider, now_ns: int) -> list[str]:
            return fork.admission.windows.choose(window_of(self.writer.settled(asked, now_ns)), asked.gpus, now_ns)

        def reserve(near: list[str] | None) -> pb.Reservation:
            require_fresh(self.state.views.inventory)
            self.decider.catch_up()
            return self.writer.reserve(asked, validate_only=request.validate_only, near=near)

        def create() -> Steps[pb.Reservation]:
            with suppress(TooLongError), self.decider.admission.briefly():
                return reserve(None)
            return reserve((yield from self.decider.think_at_length(choose)))

        asked = read_reservation(request.reservation)
        return pb.CreateReservationResponse(reservation=await durably(self.state, create()))

    async def CancelReservation(self, request: pb.CancelReservationRequest) -> pb.CancelReservationResponse:
        def cancel() -> pb.Reservation:
            if (found := self.state.tenancy.reservations.latest.get(f"{tenant}/{request.id}")) is None:
                raise missing("reservation", f"there is no reservation {request.id} of tenant {tenant}")
            return self.writer.cancel(found)

        tenant = request.tenant or DEFAULT_TENANT
        check_name("tenant", tenant)
        check_name("id", request.id)
        return pb.CancelReservationResponse(reservation=await self.state.commits.durably(cancel))

    async def ListReservations(self, request: pb.ListReservationsRequest) -> pb.ListReservationsResponse:
        tenant = own_tenant(request.tenant)
        found, token = Pager(request).take_from(
            self.state.tenancy.reservations.committed,
            lambda each: tenant in ("", each.tenant) and (request.include_past or is_open(each)),
        )
        return pb.ListReservationsResponse(reservations=found, next_page_token=token)

    def WatchReservations(self, request: pb.WatchReservationsRequest) -> AsyncGenerator[pb.WatchReservationsResponse]:
        watch = self.state.tenancy.reservations.watch(request, lambda each: may_see(each.tenant))
        return responses(pb.WatchReservationsResponse, "reservation", watch)
