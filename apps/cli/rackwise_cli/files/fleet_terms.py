"""The fleet file's pools and tenants, each as a whole and as the fields that the file gives."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rackwise import limits, units
from rackwise._sdk.shapes import duration
from rackwise.patches import Path, only_fields
from rackwise.v1.job_pb2 import WorkloadClass
from rackwise.v1.pool_pb2 import Pool
from rackwise.v1.tenant_pb2 import Guarantee, Quota, Tenant, TenantUser
from rackwise_cli.files.schema import LISTED, Names, Ratio, Section, amount, or_none

_Seconds = Annotated[int | None, or_none(amount(units.SECONDS, limits.MAX_DURATION_SECONDS))]
_POOL_TIMES = ("reclaim_after", "default_duration", "max_duration", "idle_after", "idle_notice")
_TENANT_TIMES = ("max_grace", "default_duration", "max_duration")


class PoolEntry(Section):
    name: str
    selector: str = ""
    nodes: Names = Field(default_factory=list)
    device_uuids: Names = Field(default_factory=list)
    site: str = ""
    tenant: str = ""
    users: Names = Field(default_factory=list)
    sharing_ratio: Annotated[int, amount(units.COUNT, limits.MAX_SHARING_RATIO, 1)] = 1
    optimization: Literal["performance", "balanced", "security"] = "performance"
    time_quantum_ms: Annotated[int, amount(units.MILLISECONDS, limits.MAX_TIME_QUANTUM_MS, 1)] = 0
    spill_mib: Annotated[int, amount(units.MIB, limits.MAX_HOST_MEMORY_MIB)] = 0
    modes: Annotated[list[Literal["exclusive", "mps", "time_slice", "mig"]], LISTED] = Field(default_factory=list)
    packing: Literal["fragmentation-aware", "best-fit", "spread"] = "fragmentation-aware"
    fixed_mig_only: bool = False
    tenants_share_mps: bool = False
    min_trust_tier: Annotated[Literal["shared-key", "proof-of-gpu", "hardware"] | None, or_none()] = None
    evict_on_failed_verdict: bool = False
    interactive_ratio: Ratio = None
    high_water_mark: Ratio = None
    batch_hard_cap: Ratio = None
    internal_reserve: Ratio = None
    max_owner_load: Ratio = None
    reclaim_after: _Seconds = None
    default_duration: _Seconds = None
    max_duration: _Seconds = None
    idle_after: _Seconds = None
    when_idle: Literal["warn", "evict-if-wanted", "evict"] = "warn"
    idle_notice: _Seconds = None

    def pool(self) -> Pool:
        fields = self.model_dump()
        fields["optimization"] = f"OPTIMIZATION_{self.optimization.upper()}"
        fields["modes"] = [f"SHARING_MODE_{mode.upper()}" for mode in self.modes]
        fields["min_trust_tier"] = f"TRUST_TIER_{(self.min_trust_tier or 'unspecified').upper().replace('-', '_')}"
        fields["packing"] = f"PACKING_{self.packing.upper().replace('-', '_')}"
        fields["when_idle"] = f"IDLE_ACTION_{self.when_idle.upper().replace('-', '_')}"
        fields.update((name, duration(fields[name])) for name in _POOL_TIMES)
        return Pool(**fields)

    def given(self) -> Pool:
        return only_fields(self.pool(), self.model_fields_set)

    def resets(self) -> list[Path]:
        paths = _emptied(self)
        # An eviction needs its idle_after, and so goes with it.
        lifts_eviction = ("idle_after",) in paths and "when_idle" not in self.model_fields_set
        return [*paths, ("when_idle",)] if lifts_eviction else paths


_Gpus = Annotated[int | None, or_none(amount(units.MILLI_GPUS, limits.MAX_AMOUNT_ASKED))]
_Weight = Annotated[int, amount(units.COUNT, limits.MAX_WEIGHT, 1)]


class _GpuAmounts(Section):
    gpus: _Gpus = None
    models: dict[str, _Gpus] = Field(default_factory=dict)

    def by_model(self) -> dict[str, int]:
        return {model: milli for model, milli in self.models.items() if milli is not None}

    def resets(self) -> Iterator[Path]:
        for name in sorted(self.model_fields_set):
            if getattr(self, name) is None:
                yield ("gpu_milli" if name == "gpus" else name,)
        yield from (("gpu_milli_by_model", model) for model, milli in self.models.items() if milli is None)


def _guarantee(value: object) -> object:
    """A number alone is of any model."""
    return {"gpus": value} if isinstance(value, str) else value


def _by_pool(value: object) -> object:
    if isinstance(value, str):
        raise ValueError("must give the GPUs by pool, as in {default: 4}")
    return value


_Guarantee = Annotated[_GpuAmounts | None, BeforeValidator(_guarantee), or_none()]


class QuotaEntry(_GpuAmounts):
    memory_mib: Annotated[int | None, or_none(amount(units.MIB, limits.MAX_AMOUNT_ASKED))] = None
    watts: Annotated[int | None, or_none(amount(units.WATTS, limits.MAX_CAP_WATTS))] = None

    def quota(self) -> Quota:
        by_model = self.by_model()
        return Quota(gpu_milli=self.gpus, gpu_milli_by_model=by_model, memory_mib=self.memory_mib, watts=self.watts)


_Quota = Annotated[QuotaEntry | None, or_none()]


class UserEntry(Section):
    name: str
    weight: _Weight = 1
    quota: _Quota = None

    def user(self) -> TenantUser:
        return TenantUser(name=self.name, weight=self.weight, quota=_quota(self.quota))


class TenantEntry(Section):
    name: str
    weight: _Weight = 1
    quota: _Quota = None
    user_quota: _Quota = None
    users: list[UserEntry] = Field(default_factory=list)
    max_priority: int = Field(default=0, ge=-(2**31), lt=2**31)
    classes: Annotated[list[Literal["interactive", "batch"]], LISTED] = Field(default_factory=list)
    external_only: bool = False
    max_grace: _Seconds = None
    guarantees: Annotated[dict[str, _Guarantee] | None, or_none(BeforeValidator(_by_pool))] = None
    default_duration: _Seconds = None
    max_duration: _Seconds = None
    monthly_spending_limit: Annotated[str | None, or_none()] = None
    suspended: bool = False
    suspension_reason: str = ""
    pools: Names = Field(default_factory=list)
    sites: Names = Field(default_factory=list)

    def tenant(self) -> Tenant:
        return Tenant(
            **self.model_dump(exclude={"quota", "user_quota", "users", "classes", "guarantees", *_TENANT_TIMES}),
            quota=_quota(self.quota),
            user_quota=_quota(self.user_quota),
            users=[each.user() for each in self.users],
            classes=[WorkloadClass.Value(f"WORKLOAD_CLASS_{name.upper()}") for name in self.classes],
            guarantees=[
                Guarantee(name=pool, gpu_milli=each.gpus, gpu_milli_by_model=each.by_model())
                for pool, each in (self.guarantees or {}).items()
                if each
            ],
            max_grace=duration(self.max_grace),
            default_duration=duration(self.default_duration),
            max_duration=duration(self.max_duration),
        )

    def given(self) -> Tenant:
        tenant = only_fields(self.tenant(), self.model_fields_set - {"users"})
        tenant.users.extend(only_fields(each.user(), each.model_fields_set) for each in self.users)
        return tenant

    def resets(self) -> list[Path]:
        """An empty list of users removes none, since only pruning removes."""
        of_users = [("users", each.name, *path) for each in self.users for path in _emptied(each)]
        of_guarantees = [
            ("guarantees", pool, *path)
            for pool, each in (self.guarantees or {}).items()
            for path in (each.resets() if each else [()])
        ]
        return [*(path for path in _emptied(self) if path != ("users",)), *of_users, *of_guarantees]


def _quota(entry: QuotaEntry | None) -> Quota | None:
    return entry.quota() if entry else None


def _emptied(entry: Section) -> list[Path]:
    """The fields that the file gives as none, false, 0 or empty, which a message cannot tell from omitted ones."""
    paths: list[Path] = []
    for name in sorted(entry.model_fields_set - {"name"}):
        if isinstance(value := getattr(entry, name), QuotaEntry):
            paths += [(name, *path) for path in value.resets()]
        elif not value:
            paths.append((name,))
    return paths
