"""What operators set on nodes and devices: offline marks and fixed MIG layouts."""

from dataclasses import dataclass

from rackwise.errors import AlreadyExistsError, FailedPreconditionError
from rackwise.runtime.messages import copy_of
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise.v1.mig_pb2 import MigLayout
from rackwise_scheduler.planner import DeviceFacts, packed_starts
from rackwise_scheduler.spec.partitioning import profile_on, require_free_to_partition
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import Store, mark_key

_HOLDERS_SHOWN = 3


@dataclass(frozen=True, slots=True)
class HardwareWriter:
    """Takes nodes and devices out of service and back, and sets the fixed MIG layouts."""

    _store: Store
    _state: State

    def take_offline(self, mark: OfflineMark, *, keep_jobs: bool = False) -> OfflineMark:
        """A drain that has begun goes on, and keeps its reason unless a new one is given."""
        stored, holders = self._state.marks.latest.get(mark_key(mark)), self._state.bookings.under_mark(mark)
        if stored is None and holders and not (mark.drain or keep_jobs):
            target = f"node {mark.node}" if mark.node else f"device {mark.device_uuid}"
            jobs = ", ".join(f"{each.job.tenant}/{each.job.id}" for each in holders[:_HOLDERS_SHOWN])
            more = f" and {len(holders) - _HOLDERS_SHOWN} more" if len(holders) > _HOLDERS_SHOWN else ""
            raise FailedPreconditionError(f"{target} is held by {jobs}{more}; drain it to evict them", reason="HELD")
        if stored is not None:
            asked, mark = mark, copy_of(stored)
            mark.reason, mark.drain = asked.reason or stored.reason, asked.drain or stored.drain
            if asked.drain and not stored.drain:
                mark.drain_time.CopyFrom(asked.drain_time)
            if asked.HasField("grace"):
                mark.grace.CopyFrom(asked.grace)
        if mark != stored:
            self._store.journal.put(self._store.marks, mark, "mark.set")
        return mark

    def bring_online(self, target: OfflineMark) -> OfflineMark | None:
        if mark := self._state.marks.latest.get(mark_key(target)):
            self._store.journal.put(self._store.marks, mark, "mark.removed", removed=True)
        return mark

    def partition(self, device: DeviceFacts, profile_name: str, request_id: str) -> MigLayout:
        fleet, stored = self._state.fleet, self._state.sharing.layouts.latest.get(device.uuid)
        if stored is not None and request_id and stored.request_id == request_id:
            return stored
        profile = profile_on(device, profile_name)
        if stored is not None:
            raise AlreadyExistsError(
                f"{device.uuid} is already partitioned into {stored.profile}; reset it first",
                reason="ALREADY_PARTITIONED",
            )
        require_free_to_partition(device, held=device.uuid in fleet.usage.shares)
        node = fleet.nodes[fleet.slot_of[device.uuid][0]].name
        layout = MigLayout(
            device_uuid=device.uuid,
            node=node,
            profile=profile.name,
            starts=packed_starts(profile),
            request_id=request_id,
        )
        self._store.journal.put(self._store.layouts, layout, "layout.set")
        return layout

    def reset_partition(self, uuid: str) -> MigLayout | None:
        if layout := self._state.sharing.layouts.latest.get(uuid):
            if uuid in self._state.fleet.usage.shares:
                raise FailedPreconditionError(f"{uuid} is held by a job; drain it first", reason="HELD")
            self._store.journal.put(self._store.layouts, layout, "layout.removed", removed=True)
        return layout
