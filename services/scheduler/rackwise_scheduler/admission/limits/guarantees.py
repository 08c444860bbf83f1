"""What each tenant is guaranteed in one pool."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from rackwise.facts.gpu_models import model_matches
from rackwise_scheduler.admission.jobs import Use

ANY_MODEL = ""
"""The part of a pool that has every card which no guarantee names by its model."""


@dataclass(slots=True)
class Guarantees:
    """One pool's guarantees. The models that they name cut the pool into parts, and each part is counted alone."""

    by_tenant: dict[str, Mapping[str, int]] = field(default_factory=dict)
    """In milli-GPUs, by part."""
    totals: Counter[str] = field(default_factory=Counter)
    _times_named: Counter[str] = field(default_factory=Counter)
    _part_of: dict[str, str] = field(default_factory=dict)

    def copy(self) -> "Guarantees":
        return Guarantees(self.by_tenant.copy(), self.totals.copy(), self._times_named.copy())

    @property
    def is_by_model(self) -> bool:
        return len(self._times_named) > (ANY_MODEL in self._times_named)

    @property
    def named_models(self) -> list[str]:
        return sorted(self._times_named.keys() - {ANY_MODEL})

    def put(self, tenant: str, parts: Mapping[str, int] | None) -> None:
        before = self.by_tenant.pop(tenant, {})
        self.totals.subtract(before)
        self._times_named -= Counter(before.keys())
        if parts is not None:
            self.by_tenant[tenant] = parts
            self.totals.update(parts)
            self._times_named.update(parts.keys())
        self._part_of.clear()

    def of(self, tenant: str, part: str) -> int:
        return self.by_tenant.get(tenant, {}).get(part, 0)

    def part_of(self, model: str) -> str:
        if model not in self._part_of:
            self._part_of[model] = next((name for name in self.named_models if model_matches(name, model)), ANY_MODEL)
        return self._part_of[model]

    def parts(self, use: Use) -> Counter[str]:
        """A need whose models are not known yet counts only where no model is named."""
        if not self.is_by_model:
            return Counter({ANY_MODEL: use.gpu_milli} if use.gpu_milli else {})
        parts = Counter[str]()
        for model, milli in use.by_model.items():
            parts[self.part_of(model)] += milli
        return parts
