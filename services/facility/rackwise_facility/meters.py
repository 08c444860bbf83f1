"""Each meter's newest reading, and the watchers that have yet to hear of it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rackwise.runtime.messages import copy_of
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.power_pb2 import METER_KIND_HOST, Meter, MeterKind


def meter_key(kind: "MeterKind.ValueType", subject: str) -> str:
    return f"{kind} {subject}"


def key_of(meter: Meter) -> str:
    return meter_key(meter.kind, meter.subject)


class Meters:
    def __init__(self, stored: Iterable[Meter], silence_ns: int) -> None:
        self.by_key = {key_of(meter): meter for meter in stored}
        self._silence_ns = silence_ns
        self._changed_sets: list[set[str]] = []

    def is_newer(self, reading: Meter) -> bool:
        last = self.by_key.get(key_of(reading))
        return last is None or reading.read_time.ToNanoseconds() >= last.read_time.ToNanoseconds()

    def record(self, reading: Meter) -> None:
        if self.is_newer(reading):
            self._set(key_of(reading), reading)

    def record_failure(self, kind: "MeterKind.ValueType", subject: str, error: str) -> None:
        """The last reading stays as it is."""
        last = self.by_key.get(meter_key(kind, subject))
        if last is None or last.error != error:
            meter = copy_of(last) if last else Meter(kind=kind, subject=subject, silent=True)
            meter.error = error
            self._set(key_of(meter), meter)

    def forget(self, key: str) -> None:
        self._set(key, None)

    def follow_host(self, node: Node) -> None:
        """A host's last reading goes on counting under its new name."""
        for former in node.former_names:
            if last := self.by_key.get(meter_key(METER_KIND_HOST, former)):
                meter = copy_of(last)
                meter.subject = node.name
                self.record(meter)
                self.forget(key_of(last))

    def flag_silent(self, now_ns: int) -> None:
        too_old_seconds = (now_ns - self._silence_ns) / 1e9
        for key, meter in list(self.by_key.items()):
            if not meter.silent and meter.read_time.seconds + meter.read_time.nanos / 1e9 < too_old_seconds:
                flagged = copy_of(meter)
                flagged.silent = True
                self._set(key, flagged)

    @contextmanager
    def changes(self) -> Iterator[Callable[[], dict[str, Meter | None]]]:
        """Gives a function that returns what has changed since it was last called. None is a meter that is gone."""
        changed: set[str] = set()

        def take() -> dict[str, Meter | None]:
            taken = {key: self.by_key.get(key) for key in changed}
            changed.clear()
            return taken

        self._changed_sets.append(changed)
        try:
            yield take
        finally:
            self._changed_sets = [other for other in self._changed_sets if other is not changed]

    def _set(self, key: str, meter: Meter | None) -> None:
        if meter is None:
            self.by_key.pop(key, None)
        else:
            self.by_key[key] = meter
        for changed in self._changed_sets:
            changed.add(key)
