"""Pure rules: the default and the greatest max_duration that a pool and a tenant set."""

from typing import NamedTuple

from rackwise.errors import PermissionDeniedError, invalid_field
from rackwise.runtime.server.durations import duration_ns
from rackwise.units import format_duration
from rackwise.v1.job_pb2 import Job
from rackwise.v1.pool_pb2 import Pool
from rackwise.v1.tenant_pb2 import Tenant

_FIELDS = ("default_duration", "max_duration")


class TimeLimits(NamedTuple):
    """What a pool and a tenant together allow a job. 0 means none."""

    default_ns: int
    most_ns: int
    whose: str  # Of the greatest.

    def apply(self, job: Job, *, is_replica: bool = False) -> None:
        """A service is meant to go on, so only the greatest ends its replicas."""
        if not job.HasField("max_duration"):
            if given_ns := self.most_ns if is_replica else self.default_ns:
                job.max_duration.FromNanoseconds(given_ns)
        else:
            self.check("max_duration", job.max_duration.ToNanoseconds())

    def shorten(self, job: Job) -> None:
        if 0 < self.most_ns < job.max_duration.ToNanoseconds():
            job.max_duration.FromNanoseconds(self.most_ns)

    def check(self, what: str, asked_ns: int) -> None:
        if self.most_ns and asked_ns > self.most_ns:
            raise PermissionDeniedError(
                f"{self.whose} lets a job run for at most {_text(self.most_ns)}, and its {what} is {_text(asked_ns)}",
                reason="TIME_LIMIT",
                metadata={"field": "job.max_duration"},
            )


NO_TIME_LIMITS = TimeLimits(0, 0, "")


def time_limits(pool: Pool | None, tenant: Tenant | None) -> TimeLimits:
    terms = [each for each in (tenant, pool) if each is not None]
    if not any(each.HasField("max_duration") or each.HasField("default_duration") for each in terms):
        return NO_TIME_LIMITS
    greatest = (
        (each.max_duration.ToNanoseconds(), f"{each.DESCRIPTOR.name.lower()} {each.name}")
        for each in terms
        if each.HasField("max_duration")
    )
    most_ns, whose = min(greatest, default=(0, ""))
    default_ns = next(filter(None, (each.default_duration.ToNanoseconds() for each in terms)), most_ns)
    return TimeLimits(min(default_ns, most_ns or default_ns), most_ns, whose)


def check_time_limits(field: str, terms: Pool | Tenant) -> None:
    default_ns, most_ns = (duration_ns(f"{field}.{name}", getattr(terms, name)) for name in _FIELDS)
    for name, given_ns in zip(_FIELDS, (default_ns, most_ns), strict=True):
        if terms.HasField(name) and not given_ns:  # type: ignore[arg-type]
            raise invalid_field(f"{field}.{name}", "is 0, but must be longer, or else none")
    if most_ns and default_ns > most_ns:
        problem = f"is {_text(default_ns)}, which is longer than its max_duration of {_text(most_ns)}"
        raise invalid_field(f"{field}.default_duration", problem)


def _text(time_ns: int) -> str:
    return format_duration(time_ns / 10**9)
