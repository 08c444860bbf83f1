"""Pure rules: the use of one allocation or reservation between two times.

Every amount is the difference of a running total in whole numbers, so periods that meet add up exactly.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, pairwise
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.facts.money import format_money
from rackwise.v1 import usage_pb2 as pb
from rackwise.v1.allocation_pb2 import POWER_BASIS_ASSUMED, Allocation, DeviceGrant, Shard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SharingMode
from rackwise.v1.reservation_pb2 import Reservation
from rackwise_scheduler.metering.amounts import HOUR_MS, Amount, Span
from rackwise_scheduler.planner import WHOLE_MILLI
from rackwise_scheduler.spec import price_list
from rackwise_scheduler.spec.price_list import PriceList, Rates

DAY_MS = 24 * HOUR_MS
RESERVATION_OWNERS = "r"

Measured = Mapping[int, tuple[int, int]]
"""By the hour since 1970: the milliseconds that readings cover, and their millijoules."""
Reserved = Mapping[tuple[str, str], Sequence[Span]]
"""By tenant and card: when the card was that tenant's."""


class Account(NamedTuple):
    kind: "pb.UsageKind.ValueType"
    tenant: str
    user: str
    pool: str
    model: str
    simulated: bool
    site: str
    sharing_mode: "SharingMode.ValueType"
    preemptible: bool

    def message(self) -> pb.UsageAccount:
        return pb.UsageAccount(**self._asdict())

    def gpu_rates(self, prices: PriceList) -> Rates:
        """A job without GPUs has none, and nor has use that was folded before its mode was kept."""
        if not self.sharing_mode:
            return Rates()
        if self.kind == pb.USAGE_KIND_RESERVATION:
            kinds = price_list.RESERVED
        elif self.sharing_mode == SHARING_MODE_EXCLUSIVE:
            kinds = price_list.PREEMPTIBLE_WHOLE if self.preemptible else price_list.WHOLE
        else:
            kinds = price_list.PREEMPTIBLE_SHARE if self.preemptible else price_list.SHARE
        return prices.rates(self.pool, self.model, kinds)


def account_of(message: pb.UsageAccount) -> Account:
    return Account(*(getattr(message, name) for name in Account._fields))


@dataclass(slots=True)
class Spread:
    """Amounts, each spread evenly over a span. The spans follow each other."""

    _spans: list[Span] = field(default_factory=list)
    _amounts: list[int] = field(default_factory=list)
    _before: list[int] = field(default_factory=list)

    def add(self, span: Span, amount: int) -> None:
        if amount:
            self._before.append(self.until(span[0]))
            self._spans.append(span)
            self._amounts.append(amount)

    def add_rate(self, span: Span, rate: int) -> None:
        self.add(span, rate * _length(span))

    def until(self, time_ms: int) -> int:
        if (index := bisect_right(self._spans, time_ms, key=lambda span: span[0]) - 1) < 0:
            return 0
        start, end = self._spans[index]
        return self._before[index] + self._amounts[index] * (min(time_ms, end) - start) // (end - start)


@dataclass(slots=True)
class Line:
    id: str
    job_id: str
    account: Account
    span: Span
    gpu_milli: int = 0
    card_milliwatts: int = 0
    host_watts: int = 0
    memory_mib: int = 0
    reserved_milli: Counter[Span] = field(default_factory=Counter)
    gpus_down: Spread = field(default_factory=Spread)
    cards_down: Spread = field(default_factory=Spread)
    hosts_down: Spread = field(default_factory=Spread)
    _gpu_rates: Rates = field(default_factory=Rates)
    _energy_rates: Rates = field(default_factory=Rates)
    _held_back: Spread = field(default_factory=Spread)
    _hours: list[Span] = field(default_factory=list)
    _measured: list[tuple[int, int]] = field(default_factory=list)
    _measured_before: list[tuple[int, int]] = field(default_factory=list)

    def take_prices(self, prices: PriceList) -> None:
        self._gpu_rates = self.account.gpu_rates(prices)
        self._energy_rates = prices.rates(self.account.pool, self.account.model, price_list.ENERGY)

    def take_held_back(self, gpu_milli_ms: Mapping[int, int]) -> None:
        """By the hour since 1970."""
        for hour, amount in sorted(gpu_milli_ms.items()):
            if length := _length(span := _overlap((hour * HOUR_MS, (hour + 1) * HOUR_MS), self.span)):
                self._held_back.add(span, min(amount, self.gpu_milli * length))

    def take_readings(self, measured: Measured) -> None:
        for hour, (covered_ms, millijoules) in sorted(measured.items()):
            start, end = _overlap((hour * HOUR_MS, (hour + 1) * HOUR_MS), self.span)
            if covered_ms and (working := self._work_until(end) - self._work_until(start)):
                counted_ms = min(covered_ms, working // (self.card_milliwatts or 1))
                self._hours.append((start, end))
                self._measured.append((counted_ms, millijoules * counted_ms // covered_ms))
        self._measured_before = list(
            accumulate(self._measured, lambda a, b: (a[0] + b[0], a[1] + b[1]), initial=(0, 0))
        )

    def amount(self, period: Span) -> Amount:
        start, end = _overlap(period, self.span)
        changes = {*self._gpu_rates.changes_within(start, end), *self._energy_rates.changes_within(start, end)}
        totals = [(time_ms, self._until(time_ms)) for time_ms in (start, *sorted(changes), end)]
        parts = (
            after.since(before, self._gpu_rates.at(time_ms), self._energy_rates.at(time_ms))
            for (time_ms, before), (_, after) in pairwise(totals)
        )
        return reduce(Amount.plus, parts)

    def by_hour(self) -> Iterator[tuple[int, Amount]]:
        for hour in range(self.span[0] // HOUR_MS, -(-self.span[1] // HOUR_MS)):
            yield hour, self.amount((hour * HOUR_MS, (hour + 1) * HOUR_MS))

    def is_in(self, period: Span) -> bool:
        """One that lasted no time belongs to the period in which it began."""
        start, end = _overlap(period, self.span)
        return end > start or (self.span[0] == self.span[1] and period[0] <= self.span[0] < period[1])

    def message(self, period: Span) -> pb.UsageLine:
        line = pb.UsageLine(id=self.id, job_id=self.job_id, account=self.account.message(), gpu_milli=self.gpu_milli)
        start, end = _overlap(period, self.span)
        line.start_time.FromMilliseconds(start)
        line.end_time.FromMilliseconds(end)
        line.amount.CopyFrom(self.amount(period).message())
        line.gpu_hour_prices.extend(map(format_money, self._gpu_rates.within(start, end)))
        if self.memory_mib:
            line.memory_mib = self.memory_mib
        return line

    def _until(self, time_ms: int) -> Amount:
        elapsed_ms, covered_ms, millijoules = time_ms - self.span[0], 0, 0
        if (index := bisect_right(self._hours, time_ms, key=lambda hour: hour[0]) - 1) >= 0:
            first, last = self._hours[index]
            start, now, end = map(self._work_until, (first, min(time_ms, last), last))
            covered_ms, millijoules = (
                before + within * (now - start) // (end - start)
                for before, within in zip(self._measured_before[index], self._measured[index], strict=True)
            )
        so_far = self.span[0], time_ms
        reserved = sum(milli * _length(_overlap(window, so_far)) for window, milli in self.reserved_milli.items())
        of_cards = self.card_milliwatts * (elapsed_ms - covered_ms) - self.cards_down.until(time_ms)
        estimated = of_cards // 1000 + self.host_watts * elapsed_ms - self.hosts_down.until(time_ms)
        down, held_back = self.gpus_down.until(time_ms), self._held_back.until(time_ms)
        memory = self.memory_mib * elapsed_ms // 1000
        return Amount(self.gpu_milli * elapsed_ms, reserved, millijoules, estimated, down, held_back, memory)

    def _work_until(self, time_ms: int) -> int:
        """An hour's readings are spread by this, so that none falls where the cards were down."""
        return (self.card_milliwatts or 1) * (time_ms - self.span[0]) - self.cards_down.until(time_ms)


def allocation_lines(
    allocation: Allocation, reserved: Reserved, now_ms: int, downtimes: Sequence[pb.Downtime] = ()
) -> list[Line]:
    """One for each model, site and sharing mode. What a host draws beside its cards goes with the first of them."""
    job, whole = allocation.job, metered_span(allocation, now_ms)
    simulated = any(shard.simulated for shard in allocation.shards)
    lines: dict[tuple[str, str, int], Line] = {}

    def line_of(shard: Shard, device: DeviceGrant | None = None) -> Line:
        device = device or (shard.devices[0] if shard.devices else DeviceGrant())
        if (key := (device.model, shard.site, device.mode)) not in lines:
            whose = pb.USAGE_KIND_ALLOCATION, job.tenant, job.user, job.pool
            account = Account(*whose, device.model, simulated, shard.site, device.mode, job.preemptible)
            lines[key] = Line(allocation.id, job.id, account, whole)
        return lines[key]

    def count_reserved(line: Line, device: DeviceGrant, within: Span, sign: int) -> None:
        for span in reserved.get((job.tenant, device.uuid), ()):
            if _length(part := _overlap(span, within)):
                line.reserved_milli[part] += sign * _counted_milli(device)

    for shard in allocation.shards:
        line_of(shard).host_watts += shard.host_watts
        for device in shard.devices:
            line = line_of(shard, device)
            line.gpu_milli += _counted_milli(device)
            line.card_milliwatts += _milliwatts(device)
            line.memory_mib += device.memory_mib
            count_reserved(line, device, whole, 1)
    for span, downtime in _in_turn(downtimes, whole):
        indexes, uuids = set(downtime.shards), set(downtime.device_uuids)
        gpus, cards, hosts = Counter[Account](), Counter[Account](), Counter[Account]()
        for index, shard in enumerate(allocation.shards):
            hosts[line_of(shard).account] += shard.host_watts * (index in indexes)
            for device in (each for each in shard.devices if index in indexes or each.uuid in uuids):
                line = line_of(shard, device)
                gpus[line.account] += _counted_milli(device)
                cards[line.account] += _milliwatts(device)
                count_reserved(line, device, span, -1)
        for line in lines.values():
            line.gpus_down.add_rate(span, gpus[line.account])
            line.cards_down.add_rate(span, cards[line.account])
            line.hosts_down.add_rate(span, hosts[line.account])
    return [lines[key] for key in sorted(lines)]


def metered_span(allocation: Allocation, now_ms: int) -> Span:
    start_ms = max(milliseconds(allocation.grant_time), milliseconds(allocation.metered_from_time))
    end_ms = milliseconds(allocation.stop_time) if allocation.HasField("stop_time") else now_ms
    end_ms = max(end_ms, milliseconds(allocation.metered_until_time))
    if allocation.HasField("unconfirmed_time"):
        end_ms = min(end_ms, milliseconds(allocation.unconfirmed_time))
    return start_ms, max(end_ms, start_ms)


def reserved_spans(reservations: Iterable[Reservation]) -> Reserved:
    spans: dict[tuple[str, str], list[Span]] = {}
    for reservation in reservations:
        whole = _span_of(reservation)
        until_ms, pieces = dict.fromkeys(reservation.device_uuids, whole[1]), list[tuple[str, Span]]()
        for change in reversed(reservation.replacements):
            pieces.append((change.new_uuid, (milliseconds(change.time), until_ms.pop(change.new_uuid))))
            until_ms[change.old_uuid] = milliseconds(change.time)
        for uuid, span in (*pieces, *((uuid, (whole[0], end_ms)) for uuid, end_ms in until_ms.items())):
            if whole[1] > whole[0] and _length(within := _overlap(span, whole)):
                spans.setdefault((reservation.tenant, uuid), []).append(within)
    return spans


def reservation_owner(reservation: Reservation) -> str:
    return f"{RESERVATION_OWNERS}/{reservation.tenant}/{reservation.id}"


def reservation_line(reservation: Reservation, downtimes: Sequence[pb.Downtime] = ()) -> Line | None:
    """None for one that was cancelled before it began."""
    start_ms, end_ms = _span_of(reservation)
    terms = reservation.tenant, "", reservation.pool, reservation.model, reservation.simulated, reservation.site
    account = Account(pb.USAGE_KIND_RESERVATION, *terms, sharing_mode=SHARING_MODE_EXCLUSIVE, preemptible=False)
    line = Line(reservation.id, "", account, (start_ms, end_ms))
    line.gpu_milli = reservation.gpus * WHOLE_MILLI
    if end_ms <= start_ms:
        return None
    for span, downtime in _in_turn(downtimes, line.span):
        line.gpus_down.add_rate(span, len(downtime.device_uuids) * WHOLE_MILLI)
    return line


def milliseconds(time: Timestamp) -> int:
    return time.ToNanoseconds() // 10**6


def _counted_milli(device: DeviceGrant) -> int:
    return device.counted_milli or device.compute_milli


def _milliwatts(device: DeviceGrant) -> int:
    """A draw that was only assumed keeps a budget safe, and is no figure to bill."""
    if device.power_basis == POWER_BASIS_ASSUMED or device.power_was_assumed:
        return 0
    return (device.granted_power_watts or device.power_watts) * device.compute_milli


def _in_turn(downtimes: Sequence[pb.Downtime], within: Span) -> Iterator[tuple[Span, pb.Downtime]]:
    """The spans never overlap, even where the clock was set back between two of them."""
    left = within
    for downtime in downtimes:
        end_ms = milliseconds(downtime.end_time) if downtime.HasField("end_time") else within[1]
        if _length(span := _overlap((milliseconds(downtime.start_time), end_ms), left)):
            left = span[1], within[1]
            yield span, downtime


def _span_of(reservation: Reservation) -> Span:
    end = reservation.cancel_time if reservation.HasField("cancel_time") else reservation.end_time
    return milliseconds(reservation.start_time), milliseconds(end)


def _overlap(one: Span, other: Span) -> Span:
    start = min(max(one[0], other[0]), other[1])
    return start, max(min(one[1], other[1]), start)


def _length(span: Span) -> int:
    return span[1] - span[0]
