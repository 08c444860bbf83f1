"""The scheduler's settings."""

from decimal import Decimal

from pydantic import Field

from rackwise.limits import MAX_DURATION_SECONDS, MAX_NODE_WATTS
from rackwise.runtime.settings import RuntimeSettings, Seconds
from rackwise.runtime.timing.clock import NS_PER_SECOND

_LOWERING_SECONDS = 15


class SchedulerSettings(RuntimeSettings):
    stale_seconds: Seconds = 15.0
    default_grace_seconds: float = Field(default=30.0, ge=0, le=MAX_DURATION_SECONDS)
    drain_pacing_seconds: float = Field(default=600.0, ge=0, le=MAX_DURATION_SECONDS)
    max_power_grace_seconds: float = Field(default=30.0, ge=0, le=MAX_DURATION_SECONDS)
    default_gpu_watts: int | None = Field(default=None, ge=0, le=MAX_NODE_WATTS)
    core_watts: Decimal = Field(default=Decimal(0), ge=0, le=1000, decimal_places=3)
    ramp_seconds: float = Field(default=60.0, ge=0, le=86_400)
    fair_share_half_life_seconds: float = Field(default=86_400.0, ge=1, le=MAX_DURATION_SECONDS)
    max_queued_jobs: int = Field(default=100_000, ge=0, le=1_000_000)
    max_queued_jobs_per_tenant: int = Field(default=20_000, ge=0, le=1_000_000)
    reservation_lead_seconds: float = Field(default=30.0, ge=0, le=86_400)
    kept_output_mib_per_tenant: int = Field(default=256, ge=0, le=1 << 20)
    allocation_retention_days: float = Field(default=90.0, gt=0, le=36_600)

    @property
    def default_grace_ns(self) -> int:
        return int(self.default_grace_seconds * NS_PER_SECOND)

    @property
    def curtailment_lead_ns(self) -> int:
        """Long enough for limits to fall, and then for an evicted job's grace."""
        return int((_LOWERING_SECONDS + self.max_power_grace_seconds) * NS_PER_SECOND)
