"""Pure rules: an amount of use, and its cost. Both are whole numbers."""

from typing import NamedTuple

from rackwise.facts.money import format_money, parse_money
from rackwise.v1 import usage_pb2 as pb
from rackwise_scheduler.planner import WHOLE_MILLI

HOUR_MS = 3_600_000
_GPU_HOUR = WHOLE_MILLI * HOUR_MS
_MILLIJOULES_PER_WATT_HOUR = 3_600_000
_KILOWATT_HOUR = 1000 * _MILLIJOULES_PER_WATT_HOUR
_BASES = (pb.ENERGY_BASIS_UNSPECIFIED, pb.ENERGY_BASIS_MEASURED, pb.ENERGY_BASIS_ESTIMATED, pb.ENERGY_BASIS_MIXED)

Span = tuple[int, int]


class Amount(NamedTuple):
    """Its `gpu_milli_ms` is all that was booked. A report takes the reserved and the unavailable time out of it."""

    gpu_milli_ms: int = 0
    reserved_gpu_milli_ms: int = 0
    measured_millijoules: int = 0
    estimated_millijoules: int = 0
    unavailable_gpu_milli_ms: int = 0
    held_back_gpu_milli_ms: int = 0
    gpu_mib_seconds: int = 0
    unpriced_gpu_milli_ms: int = 0
    unpriced_millijoules: int = 0
    gpu_cost_micros: int = 0
    energy_cost_micros: int = 0

    @property
    def billed_gpu_milli_ms(self) -> int:
        return self.gpu_milli_ms - self.reserved_gpu_milli_ms - self.unavailable_gpu_milli_ms

    @property
    def millijoules(self) -> int:
        return self.measured_millijoules + self.estimated_millijoules

    @property
    def cost_micros(self) -> int:
        return self.gpu_cost_micros + self.energy_cost_micros

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(*(ours + times * theirs for ours, theirs in zip(self, other, strict=True)))

    def since(self, earlier: "Amount", per_gpu_hour: int | None, per_kilowatt_hour: int | None) -> "Amount":
        """The use between two running totals, at prices that held throughout.

        It is the running totals that are priced and rounded, so wherever the time is cut, the parts add up.
        """
        use = self.plus(earlier, -1)
        return use._replace(
            unpriced_gpu_milli_ms=use.billed_gpu_milli_ms if per_gpu_hour is None else 0,
            unpriced_millijoules=use.millijoules if per_kilowatt_hour is None else 0,
            gpu_cost_micros=_cost(earlier.billed_gpu_milli_ms, self.billed_gpu_milli_ms, per_gpu_hour or 0, _GPU_HOUR),
            energy_cost_micros=_cost(earlier.millijoules, self.millijoules, per_kilowatt_hour or 0, _KILOWATT_HOUR),
        )

    def part(self, of: Span, within: Span) -> "Amount":
        """In proportion, of an amount that is spread evenly over a span."""

        def share(whole: int) -> int:
            return whole * end // length - whole * start // length

        start, end = (min(max(time, of[0]), of[1]) - of[0] for time in within)
        length = of[1] - of[0]
        part = Amount(*map(share, self))
        # What was all unpriced stays so, although the figures that it is made of are each rounded.
        if self.unpriced_gpu_milli_ms == self.billed_gpu_milli_ms != 0:
            part = part._replace(unpriced_gpu_milli_ms=part.billed_gpu_milli_ms)
        if self.unpriced_millijoules == self.millijoules != 0:
            part = part._replace(unpriced_millijoules=part.millijoules)
        return part

    def stored(self) -> pb.UsageAmount:
        stored = pb.UsageAmount(**{name: getattr(self, name) for name in _QUANTITIES})
        if self.gpu_cost_micros or self.energy_cost_micros:
            stored.gpu_cost, stored.energy_cost = map(format_money, (self.gpu_cost_micros, self.energy_cost_micros))
        return stored

    def message(self) -> pb.UsageAmount:
        billed, message = self.billed_gpu_milli_ms, pb.UsageAmount()
        for name in _QUANTITIES:
            setattr(message, name, billed if name == "gpu_milli_ms" else getattr(self, name))
        message.gpu_hours = billed / _GPU_HOUR
        message.unavailable_gpu_hours = self.unavailable_gpu_milli_ms / _GPU_HOUR
        message.held_back_gpu_hours = self.held_back_gpu_milli_ms / _GPU_HOUR
        message.reserved_gpu_hours = self.reserved_gpu_milli_ms / _GPU_HOUR
        message.unpriced_gpu_hours = self.unpriced_gpu_milli_ms / _GPU_HOUR
        message.watt_hours = self.millijoules / _MILLIJOULES_PER_WATT_HOUR
        message.energy_basis = _BASES[bool(self.measured_millijoules) + 2 * bool(self.estimated_millijoules)]
        if self.gpu_cost_micros or not billed or self.unpriced_gpu_milli_ms != billed:
            message.gpu_cost = format_money(self.gpu_cost_micros)
        if self.energy_cost_micros or self.unpriced_millijoules != self.millijoules:
            message.energy_cost = format_money(self.energy_cost_micros)
        if message.gpu_cost or message.energy_cost:
            message.cost = format_money(self.cost_micros)
        return message


_QUANTITIES = Amount._fields[: Amount._fields.index("gpu_cost_micros")]


def amount_of(stored: pb.UsageAmount) -> Amount:
    costs = (parse_money(text) if text else 0 for text in (stored.gpu_cost, stored.energy_cost))
    return Amount(*(getattr(stored, name) for name in _QUANTITIES), *costs)


def _cost(before: int, after: int, micros: int, per: int) -> int:
    """Each is rounded to the nearest millionth."""
    return (after * micros + per // 2) // per - (before * micros + per // 2) // per
