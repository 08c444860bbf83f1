"""Every change to a reservation."""

from dataclasses import dataclass

from rackwise.errors import AlreadyExistsError, FailedPreconditionError, RefusedError
from rackwise.limits import MAX_OPEN_RESERVATIONS, MAX_RESERVATIONS
from rackwise.runtime.messages import copy_of
from rackwise.v1.reservation_pb2 import RESERVATION_STATE_CANCELLED, Reservation
from rackwise_scheduler.spec import reservation_terms
from rackwise_scheduler.spec.pool_terms import require_open_to
from rackwise_scheduler.spec.tenant_terms import require_may_start
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import Store


@dataclass(frozen=True, slots=True)
class ReservationWriter:
    """Makes, changes and cancels reservations."""

    _store: Store
    _state: State

    def reserve(self, asked: Reservation, *, validate_only: bool, near: list[str] | None = None) -> Reservation:
        """`near` has the cards that a fork chose, so that only their nodes need be looked at again."""
        tenancy, fleet, now_ns = self._state.tenancy, self._state.fleet, self._state.clock.now_ns()
        reservations = tenancy.reservations.latest
        if stored := reservations.get(reservation_terms.key_of(asked)):
            if reservation_terms.is_the_same(stored, asked):
                return stored
            raise AlreadyExistsError(f"tenant {asked.tenant} has had another reservation {asked.id}; use a new id")
        self._state.spending.require_money(asked.tenant)
        tenancy.require_may_start(asked.tenant, asked.pool)
        tenancy.require_known(asked.tenant)
        require_open_to(self._state.sharing.pool(asked.pool), asked.tenant)
        require_may_start(tenancy.tenant(asked.tenant), asked.pool)
        if len(tenancy.windows.open) >= MAX_OPEN_RESERVATIONS or len(reservations) >= MAX_RESERVATIONS:
            message = f"the limits are {MAX_OPEN_RESERVATIONS} open reservations, and {MAX_RESERVATIONS} in all"
            raise RefusedError(message, reason="TOO_MANY_RESERVATIONS")
        window = reservation_terms.window_of(reservation := self.settled(asked, now_ns))
        if self._state.billing.metered_ns(window.start_ns) != window.start_ns:
            problem = "would start in a month that is closed, so the scheduler's clock is wrong"
            raise FailedPreconditionError(f"reservation {asked.id} {problem}", reason="MONTH_CLOSED")
        chosen = tenancy.windows.choose(window, asked.gpus, now_ns, near)
        if near and len(chosen) < len(near):
            chosen = tenancy.windows.choose(window, asked.gpus, now_ns)
        reservation.device_uuids.extend(sorted(chosen))
        if len(reservation.device_uuids) < asked.gpus:
            raise reservation_terms.too_few(window, asked.gpus, len(reservation.device_uuids))
        reservation.simulated = any(card.simulated for card in map(fleet.device, reservation.device_uuids) if card)
        nodes = (fleet.nodes[fleet.slot_of[uuid][0]] for uuid in reservation.device_uuids)
        reservation.site = ",".join(sorted({node.labels.get("site", "") for node in nodes} - {""}))
        if not validate_only:
            self.put(reservation, "reservation.made")
        return reservation

    def settled(self, asked: Reservation, now_ns: int) -> Reservation:
        """With its model and its times filled in."""
        reservation_terms.settle(reservation := copy_of(asked), self._state.capacity.models_in(asked.pool), now_ns)
        return reservation

    def cancel(self, reservation: Reservation) -> Reservation:
        now_ns = self._state.billing.metered_ns(self._state.clock.now_ns())
        if reservation_terms.is_open(reservation) and now_ns < reservation.end_time.ToNanoseconds():
            reservation = copy_of(reservation)
            reservation.state = RESERVATION_STATE_CANCELLED
            reservation.cancel_time.FromNanoseconds(now_ns)
            self.put(reservation, "reservation.cancelled")
        return reservation

    def put(self, reservation: Reservation, action: str) -> None:
        self._store.journal.put(self._store.reservations, reservation, action)
