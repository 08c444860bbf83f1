"""Pure rules: what a reservation may be, and where it is in its life."""

from collections.abc import Collection

from rackwise import limits
from rackwise.errors import RefusedError, invalid_field
from rackwise.facts.gpu_models import model_matches, models_named
from rackwise.facts.names import check_name, check_range, check_text, quoted
from rackwise.v1 import reservation_pb2 as pb
from rackwise_scheduler.admission import Window
from rackwise_scheduler.planner import DEFAULT_POOL
from rackwise_scheduler.spec.jobs import DEFAULT_TENANT
from rackwise_scheduler.spec.moments import time_ns, time_text

_FURTHEST_NS = 3 * limits.MAX_DURATION_SECONDS * 10**9
# A caller's "now" is a little before ours.
_LATE_START_NS = 300 * 10**9


def key_of(reservation: pb.Reservation) -> str:
    return f"{reservation.tenant}/{reservation.id}"


def read_reservation(given: pb.Reservation) -> pb.Reservation:
    """Only what the caller sets, with its defaults filled in."""
    asked = pb.Reservation(
        id=given.id,
        tenant=given.tenant or DEFAULT_TENANT,
        pool=given.pool or DEFAULT_POOL,
        model=given.model,
        gpus=given.gpus,
    )
    for name in ("id", "tenant", "pool"):
        check_name(f"reservation.{name}", getattr(asked, name))
    check_text("reservation.model", asked.model, limits.MAX_NAME_CHARS)
    check_range("reservation.gpus", asked.gpus, limits.MAX_RESERVED_GPUS, least=1)
    if not asked.model.strip():
        raise invalid_field("reservation.model", "is required")
    if not given.HasField("end_time"):
        raise invalid_field("reservation.end_time", "is required")
    asked.end_time.FromNanoseconds(time_ns("reservation.end_time", given.end_time))
    if given.HasField("start_time"):
        asked.start_time.FromNanoseconds(time_ns("reservation.start_time", given.start_time))
    return asked


def is_the_same(stored: pb.Reservation, asked: pb.Reservation) -> bool:
    start_ns = max(asked.start_time.ToNanoseconds(), stored.create_time.ToNanoseconds())
    terms = (stored.pool, stored.gpus, stored.end_time) == (asked.pool, asked.gpus, asked.end_time)
    return terms and stored.start_time.ToNanoseconds() == start_ns and model_matches(asked.model, stored.model)


def settle(reservation: pb.Reservation, pool_models: Collection[str], now_ns: int) -> None:
    """Fills in its times, its state and its model's full name."""
    start_ns = reservation.start_time.ToNanoseconds() if reservation.HasField("start_time") else now_ns
    end_ns = reservation.end_time.ToNanoseconds()
    if start_ns < now_ns - _LATE_START_NS:
        raise invalid_field("reservation.start_time", f"is {time_text(start_ns)}, which has passed")
    if end_ns <= max(start_ns, now_ns):
        raise invalid_field("reservation.end_time", f"is {time_text(end_ns)}, but must be after the start, and to come")
    if end_ns > now_ns + _FURTHEST_NS:
        raise invalid_field("reservation.end_time", f"is {time_text(end_ns)}; the limit is three years from now")
    reservation.start_time.FromNanoseconds(max(start_ns, now_ns))
    reservation.create_time.FromNanoseconds(now_ns)
    reservation.state, reservation.model = state_at(reservation, now_ns), _full_model(reservation, pool_models)


def is_open(reservation: pb.Reservation) -> bool:
    return reservation.state in (pb.RESERVATION_STATE_SCHEDULED, pb.RESERVATION_STATE_ACTIVE)


def state_at(reservation: pb.Reservation, now_ns: int) -> "pb.ReservationState.ValueType":
    if now_ns >= reservation.end_time.ToNanoseconds():
        return pb.RESERVATION_STATE_ENDED
    has_begun = now_ns >= reservation.start_time.ToNanoseconds()
    return pb.RESERVATION_STATE_ACTIVE if has_begun else pb.RESERVATION_STATE_SCHEDULED


def window_of(reservation: pb.Reservation) -> Window:
    start_ns, end_ns = reservation.start_time.ToNanoseconds(), reservation.end_time.ToNanoseconds()
    when = f"from {time_text(start_ns)} to {time_text(end_ns)}"
    terms = reservation.id, reservation.tenant, reservation.pool, reservation.model
    return Window(*terms, start_ns, end_ns, frozenset(reservation.device_uuids), when)


def too_few(window: Window, need: int, have: int) -> RefusedError:
    return RefusedError(
        f"reservation {window.id} needs {need} {window.model} GPUs of pool {window.pool} {window.when}, and only "
        f"{have} can be free by then; the rest are reserved, out of service, short of power, "
        "outside its tenant's sites, or held by jobs that need not end in time",
        reason="TOO_FEW_TO_RESERVE",
        metadata={"subject": window.model, "need": str(need), "have": str(have), "unit": "GPUs"},
    )


def _full_model(reservation: pb.Reservation, pool_models: Collection[str]) -> str:
    if reservation.model in pool_models:
        return reservation.model
    matching = sorted(models_named(reservation.model, pool_models))
    if len(matching) > 1:
        raise invalid_field("reservation.model", f"is {quoted(reservation.model)}; choose {' or '.join(matching)}")
    if not matching:
        offered = ", ".join(sorted(pool_models)) or "no GPUs"
        raise RefusedError(
            f"pool {reservation.pool} has no {quoted(reservation.model)}; it has {offered}", reason="MODEL_MISMATCH"
        )
    return matching[0]
