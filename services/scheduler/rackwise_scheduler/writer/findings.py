"""What the scheduler finds out about the fleet by itself, and stores."""

from dataclasses import dataclass

from rackwise.v1.power_pb2 import PowerAlarm
from rackwise.v1.usage_pb2 import Downtime
from rackwise_scheduler.store.tables import Store


@dataclass(frozen=True, slots=True)
class FindingsWriter:
    """Records power alarms and downtimes."""

    _store: Store

    def raise_alarm(self, alarm: PowerAlarm) -> None:
        self._store.journal.put(self._store.alarms, alarm, "domain.over_budget")

    def end_alarm(self, alarm: PowerAlarm) -> None:
        self._store.journal.put(self._store.alarms, alarm, "domain.within_budget", removed=True)

    def put_downtime(self, downtime: Downtime) -> None:
        action = "downtime.ended" if downtime.HasField("end_time") else "downtime.began"
        self._store.journal.put(self._store.downtimes, downtime, action)
