"""Whether one job may start now, and if not, why."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rackwise_scheduler.admission.fitting.fitter import Attempt
from rackwise_scheduler.admission.fitting.set_aside import SetAside
from rackwise_scheduler.planner import NO_NODES, Cause, Refusal, Rejection, Shortfall, record

_KEPT_FOR_QUEUE = Cause("KEPT_FOR_QUEUE", waiting_could_help=True)


@record
class Outcome:
    """Admission's answer for one job: a place, or the attempt that failed."""

    attempt: Attempt
    """The one that admits it, or else the last that failed."""
    is_set_aside: bool = False
    """It fits, but only in what backfill reservations set aside."""
    backfill_ns: int = 0
    """It might start if it were sure to be gone within this."""
    yielded_to: Sequence[SetAside] = ()
    when_idle: Callable[[], Attempt | None] | None = None
    """Tries it in an idle fleet, if that can be done now. None where it is sure to fit there."""

    @property
    def admitted(self) -> bool:
        return bool(self.attempt.placements)

    def refusal(self, examples: int = 1) -> Refusal:
        if not self.is_set_aside:
            refusal = self.attempt.refusal(examples)
            is_hopeful = refusal is not NO_NODES and any(each.cause.waiting_could_help for each in refusal.rejections)
            if is_hopeful and self.when_idle and (idle := self.when_idle()) and not idle.placements:
                return replace(refusal, lasting=idle.refusal())
            return refusal
        message = "what it needs is set aside for a job that is ahead of it in the queue"
        if seconds := self.backfill_ns // 10**9:
            message += f", and is lent only to a job whose max_duration and grace add up to at most {seconds} s"
        return Refusal(0, (Rejection(_KEPT_FOR_QUEUE, 0, Shortfall("", message)),))
