"""How a pool is divided: between interactive and batch work, and between its owner and outside work."""

from dataclasses import dataclass
from fractions import Fraction

from rackwise_scheduler.admission.limits.quotas import gpus_text
from rackwise_scheduler.planner import WHOLE_MILLI, record

DEFAULT_HIGH_WATER_MARK = DEFAULT_MAX_OWNER_LOAD = Fraction(4, 5)


def _floor_of(amount: int, ratio: Fraction) -> int:
    """Exact, and many times quicker than multiplying by a Fraction."""
    numerator, denominator = ratio.as_integer_ratio()
    return amount * numerator // denominator


@dataclass(frozen=True, slots=True)
class PoolTerms:
    """The parts of a pool that are kept for interactive work and for its owner, and what its borrowers keep."""

    interactive_ratio: Fraction | None = None
    high_water_mark: Fraction = DEFAULT_HIGH_WATER_MARK
    batch_hard_cap: Fraction | None = None
    internal_reserve: Fraction = Fraction(0)
    max_owner_load: Fraction = DEFAULT_MAX_OWNER_LOAD
    min_run_ns: int = 0

    def external_limit_milli(self, gpus: int) -> int:
        return (gpus + _floor_of(-gpus, self.internal_reserve)) * WHOLE_MILLI


@dataclass(frozen=True, slots=True)
class Ruling:
    """Whether a pool's class rule admits a job, and why."""

    admitted: bool
    reason: str
    message: str


@record
class Classes:
    """One pool's class rule, with its use at one moment."""

    pool: str
    terms: PoolTerms
    gpus: int
    interactive_milli: int
    batch_milli: int

    @property
    def reserve_milli(self) -> int:
        """A single card cannot be divided, so both classes may use it."""
        if self.terms.interactive_ratio is None or self.gpus < 2:
            return 0
        return min(max(_floor_of(self.gpus, self.terms.interactive_ratio), 1), self.gpus - 1) * WHOLE_MILLI

    @property
    def batch_share_milli(self) -> int:
        return self.gpus * WHOLE_MILLI - self.reserve_milli

    @property
    def hard_cap_milli(self) -> int:
        cap = self.terms.batch_hard_cap
        return self.batch_share_milli if cap is None else _floor_of(self.gpus * WHOLE_MILLI, cap)

    @property
    def high_water_milli(self) -> int:
        return -_floor_of(-self.gpus * WHOLE_MILLI, self.terms.high_water_mark)

    def available_milli(self, *, batch: bool) -> int:
        total = self.interactive_milli + self.batch_milli
        most = self.gpus * WHOLE_MILLI - total
        if batch:
            most = min(most, self.batch_share_milli - self.batch_milli)
            if self.terms.batch_hard_cap is not None:
                most = min(most, max(self.high_water_milli - 1 - total, self.hard_cap_milli - self.batch_milli))
        return max(most, 0)

    def ruling(self, need_milli: int, *, batch: bool) -> Ruling:
        total = self.interactive_milli + self.batch_milli + need_milli
        pool = f"pool {self.pool} would have {gpus_text(total)} of its {self.gpus} GPUs in use"
        held = f"batch work would hold {gpus_text(self.batch_milli + need_milli)}"
        share = f"its share of {gpus_text(self.batch_share_milli)}"
        if batch and self.reserve_milli and self.batch_milli + need_milli > self.batch_share_milli:
            kept = (
                f"pool {self.pool} keeps {gpus_text(self.reserve_milli)} of its {self.gpus} GPUs for interactive work"
            )
            return Ruling(False, "BATCH_SHARE_FULL", f"{kept}, and {held}, above {share}")
        if total > self.gpus * WHOLE_MILLI:
            return Ruling(False, "POOL_FULL", pool)
        if not batch:
            return Ruling(True, "INTERACTIVE_FITS", f"{pool}, and interactive work may fill it")
        if self.terms.batch_hard_cap is None or total < self.high_water_milli:
            return Ruling(True, "BATCH_FITS", f"{pool}, and {held}, within {share}")
        high = f"{pool}, which reaches its high-water mark of {float(self.terms.high_water_mark)}, and {held}"
        cap = f"its hard cap of {gpus_text(self.hard_cap_milli)}"
        if self.batch_milli + need_milli > self.hard_cap_milli:
            return Ruling(False, "BATCH_HARD_CAP", f"{high}, above {cap}")
        return Ruling(True, "BATCH_UNDER_HARD_CAP", f"{high}, within {cap}")
