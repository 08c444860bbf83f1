"""Begins and ends reservations, clears their borrowers in time, and replaces the cards that they lose."""

from contextlib import suppress
from dataclasses import replace

from rackwise.limits import MAX_RESERVED_GPUS
from rackwise.runtime.messages import copy_of
from rackwise.runtime.timing.clock import NS_PER_SECOND, timestamp
from rackwise.runtime.timing.slices import Steps
from rackwise.runtime.timing.timers import Timers
from rackwise.v1 import reservation_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, END_REASON_RESERVED, Allocation, Shard
from rackwise_scheduler.admission import Window, Windows
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.planner import TooLongError
from rackwise_scheduler.spec.reservation_terms import is_open, key_of, state_at
from rackwise_scheduler.state.lifecycle import is_stuck
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.reservations import ReservationWriter

# A borrower is told this much early, so that the tick that tells it takes nothing from its grace.
_EARLY_NS = NS_PER_SECOND
_REPAIR_SECONDS = 5.0


class Reservations:
    """Takes each reservation through its life."""

    def __init__(
        self, state: State, decider: Decider, writer: ReservationWriter, allocations: AllocationWriter
    ) -> None:
        self._state, self._decider, self._writer, self._allocations = state, decider, writer, allocations
        self._reservations, self._windows = state.tenancy.reservations, state.tenancy.windows
        self._timers = Timers()
        self._repaired_at, self._facts_seen = float("-inf"), -1
        self._reservations.observe(self._apply)
        state.allocations.observe(self._apply_allocation, from_now=True)
        state.allocations.observe_shards(self._apply_shard)
        # A tenant that is newly confined loses the cards that are outside its pools and sites.
        state.tenancy.tenants.observe(lambda *_: setattr(self, "_facts_seen", -1))

    def steps(self) -> Steps[None]:
        state = self._state
        if not self._windows.open or not state.commits.can_commit():
            return
        # Borrowers are told in time even on a stale view, as long as there has been one.
        if not state.fleet.nodes:
            return
        if state.clock.monotonic() - self._repaired_at >= _REPAIR_SECONDS and not state.views.inventory.is_stale():
            self._decider.catch_up()
            self._repaired_at, changed = state.clock.monotonic(), self._facts_seen != state.fleet.facts_version
            self._facts_seen = state.fleet.facts_version
            for key in list(self._windows.open):
                if (reservation := self._reservations.latest.get("/".join(key))) and (
                    changed or reservation.lost_device_uuids
                ):
                    yield from self._repair(key)
                yield
        for due in self._timers.pop_due(self._decider.catch_up()):
            if reservation := self._reservations.latest.get(due):
                yield from self._advance(reservation, self._decider.catch_up())
            yield

    def _advance(self, reservation: pb.Reservation, now_ns: int) -> Steps[None]:
        if is_open(reservation) and (state := state_at(reservation, now_ns)) > reservation.state:
            reservation = copy_of(reservation)
            reservation.state = state
            self._writer.put(reservation, "reservation.began" if is_open(reservation) else "reservation.ended")
        if not is_open(reservation):
            return
        window, latest = self._windows.open[reservation.tenant, reservation.id], self._state.allocations.latest
        next_ns = window.start_ns if now_ns < window.start_ns else window.end_ns
        overstayers = list(self._windows.overstaying(window))
        later_ns = (each.stop_at_ns - _EARLY_NS for each in overstayers if now_ns < each.stop_at_ns - _EARLY_NS)
        self._timers.set(key_of(reservation), min([next_ns, *later_ns]))
        message = f"it borrowed GPUs that are reserved {window.when}"
        for holder, tell_ns, gone_ns in overstayers:
            is_due = now_ns >= tell_ns - _EARLY_NS and self._windows.open.get((window.tenant, window.id)) is window
            if is_due and (borrower := latest.get(holder.id)) and not borrower.adopted:
                grace_ns = max(gone_ns - self._state.clock.now_ns(), 0)
                self._allocations.evict(borrower, END_REASON_RESERVED, message, grace_ns)
                yield

    def _repair(self, key: tuple[str, str]) -> Steps[None]:
        def choose(fork: Decider, now_ns: int) -> list[str]:
            window = fork.admission.windows.open.get(key)
            return (
                _spares(fork.admission.windows, window, len(fork.admission.windows.lost(window)), now_ns)
                if window
                else []
            )

        now_ns = self._decider.catch_up()
        with suppress(TooLongError), self._decider.admission.briefly():
            self._replace_lost(key, now_ns, None)
            return
        near = yield from self._decider.think_at_length(choose)
        self._replace_lost(key, self._decider.catch_up(), near)

    def _replace_lost(self, key: tuple[str, str], now_ns: int, near: list[str] | None) -> None:
        if (window := self._windows.open.get(key)) is None or now_ns >= window.end_ns:
            return
        reservation = self._reservations.latest["/".join(key)]
        lost = self._windows.lost(window)
        # A card on which the tenant's job runs is still of use to it.
        idle = [uuid for uuid in lost if not self._windows.is_in_use_by(window.tenant, uuid)]
        del idle[max(MAX_RESERVED_GPUS - len(reservation.replacements), 0) :]
        spares = _spares(self._windows, window, len(idle), now_ns, near)
        replaced = set(idle[: len(spares)])
        after = copy_of(reservation)
        after.device_uuids[:] = sorted((window.uuids - replaced).union(spares))
        after.lost_device_uuids[:] = [uuid for uuid in lost if uuid not in replaced]
        for old, new in zip(idle, spares, strict=False):
            after.replacements.add(old_uuid=old, new_uuid=new, time=timestamp(self._state.billing.metered_ns(now_ns)))
        if after != reservation:
            self._writer.put(after, "reservation.changed")

    def _apply(self, before: pb.Reservation | None, after: pb.Reservation | None) -> None:
        if after is not None and is_open(after):
            self._timers.set(key_of(after), 0)
        elif before is not None:
            self._timers.cancel(key_of(before))

    def _apply_shard(self, _allocation: Allocation, _before: Shard, after: Shard) -> None:
        if after.reset_error:
            self._facts_seen = -1

    def _apply_allocation(self, _before: Allocation | None, after: Allocation | None) -> None:
        if self._windows.open and after is not None and is_stuck(after):
            self._facts_seen = -1
        if self._windows.open and after is not None and after.state == ALLOCATION_STATE_ACTIVE:
            for window in self._windows.open.on_cards(
                device.uuid for shard in after.shards for device in shard.devices
            ):
                if window.tenant != after.job.tenant:
                    self._timers.set(f"{window.tenant}/{window.id}", 0)


def _spares(windows: Windows, window: Window, count: int, now_ns: int, near: list[str] | None = None) -> list[str]:
    rest_of_it = replace(window, start_ns=max(window.start_ns, now_ns))
    return windows.choose(rest_of_it, count, now_ns, near) if count else []
