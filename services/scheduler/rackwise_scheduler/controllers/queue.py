"""Starts pending jobs when something has been freed."""

from rackwise.runtime.timing.slices import SLICE_SECONDS, Steps, with_pauses
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.planner import Pace
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.grants import GrantWriter

_REVIEW_SECONDS = 1.0
_REST_FOR_EACH_SECOND = 2
_WAIT_FOR_EACH_SECOND, _LONGEST_WAIT_SECONDS, _LONGEST_PASS_SECONDS = 20, 5.0, 30.0


def can_serve_the_queue(state: State) -> bool:
    return bool(state.pending) and state.commits.can_commit() and not state.views.inventory.is_stale()


class Queue:
    """The controllers that review the backfill reservations and start pending jobs. None waits for another."""

    def __init__(self, state: State, decider: Decider, grants: GrantWriter) -> None:
        self._state, self._decider, self._admission, self._grants = state, decider, decider.admission, grants
        self._woken_at = self._rests_until = float("-inf")
        self._passed_at, self._pass_seconds = state.clock.monotonic(), 0.0
        self._is_review_due = False

    def wake(self) -> None:
        """Time alone moves fair share, forecasts and reservations."""
        state, admission = self._state, self._admission
        if not state.pending:
            self._passed_at = state.clock.monotonic()
        elif can_serve_the_queue(state) and state.clock.monotonic() - self._woken_at >= _REVIEW_SECONDS:
            self._woken_at, self._is_review_due = state.clock.monotonic(), True
            if admission.reconsider_preemptors(self._decider.catch_up()) or self._is_pass_due():
                self._passed_at, self._pass_seconds = self._woken_at, 0.0
                admission.wake()

    def _is_pass_due(self) -> bool:
        """A long pass is left to reach its end, and the next comes that much later."""
        seconds = self._woken_at - self._passed_at
        if self._admission.has_untried:
            return seconds >= _LONGEST_PASS_SECONDS
        return seconds >= min(_WAIT_FOR_EACH_SECOND * self._pass_seconds, _LONGEST_WAIT_SECONDS)

    def review(self) -> Steps[None]:
        state, began = self._state, self._state.clock.monotonic()
        if not (can_serve_the_queue(state) and state.fleet.nodes) or (
            began < self._rests_until and not self._admission.awaits_review
        ):
            return
        if self._is_review_due or not self._admission.is_reviewed(self._decider.catch_up()):
            self._is_review_due = False
            yield from self._decider.review()
            self._grants.record_firsts(self._admission.staying_first())
            now = state.clock.monotonic()
            self._rests_until = now + _REST_FOR_EACH_SECOND * (now - began)

    def start_jobs(self) -> Steps[None]:
        state, admission = self._state, self._admission
        while True:
            yield from admission.give_back_abandoned()
            yield from state.pending.follow_terms()
            if admission.large_job and state.commits.can_commit():
                yield from self._grants.start_large_job(admission.large_job)
            elif not self._start_some():
                return
            yield

    def _start_some(self) -> bool:
        began, has_more = self._state.clock.monotonic(), self._grants.start_waiting(SLICE_SECONDS)
        self._pass_seconds += self._state.clock.monotonic() - began
        return has_more

    def build_idle_fleet(self) -> Steps[None]:
        idle = self._admission.idle.copy
        if idle.is_wanted:
            yield from with_pauses(lambda pause: idle.catch_up(Pace(pause)))
