"""One device as the node sees it now: its facts, its health, its last reading and who uses it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rackwise.facts.names import clipped
from rackwise.limits import MAX_DEVICE_MEMORY_MIB
from rackwise.v1 import device_pb2 as pb
from rackwise_node.backends.facts import DeviceFacts, GpuProcess, MigInstance, Recovery, Sample
from rackwise_node.backends.interface import Backend
from rackwise_node.backends.mig_positions import Slot, instance_at
from rackwise_node.monitor.foreign_use import (
    UNLISTED,
    CardHolder,
    Finding,
    account,
    possible_owners,
    unlisted_use,
    with_forgotten,
)
from rackwise_node.monitor.health import DeviceHealth
from rackwise_node.monitor.messages import device_message, plausible
from rackwise_node.monitor.sightings import Sighting
from rackwise_node.processes.marks import Identity

_LONGEST_GAP_SECONDS = 60.0  # Between two readings. The card may have worked in a longer one.


class Card:
    def __init__(
        self, backend: Backend, facts: DeviceFacts, health: DeviceHealth, sightings: dict[int, Sighting]
    ) -> None:
        self.backend = backend
        self.facts = facts
        self.health = health
        self.takes_readings = True
        self.limit_changes = 0
        """How often this service has set its power limit. A call that overlaps a change may give the old one."""
        self.mig_readings = 0
        """Likewise, how often its MIG state was read apart from a probe."""
        self.sample: Sample | None = None
        self.sampled_at = 0.0
        self._idle_since: float | None = None
        self.host_trouble = ""
        self.processes: list[GpuProcess] = []
        self.sightings = sightings
        self.finding = Finding()
        self.found_by_reset: dict[int, Identity] = {}
        self.wants_scrubs = False
        self.unscrubbed: dict[str, CardHolder] = {}
        """By allocation, its users since its last scrub that get no reset: unprepared, or freed by force."""
        self._holders: Sequence[CardHolder] = ()

    @property
    def idle_seconds(self) -> float | None:
        """As of its last reading. None if that did not show whether it worked."""
        if self.sample is None or plausible(self.sample.utilization_percent, 0, 100) is None:
            return None
        return 0.0 if self._idle_since is None else self.sampled_at - self._idle_since

    def observe(self, sample: Sample, identities: Mapping[int, Identity], now: float) -> None:
        # Utilisation covers only the last second, but work between two readings often changes the memory in use.
        is_as_before = self.sample is not None and self.sample.memory_used_mib == sample.memory_used_mib
        if sample.utilization_percent != 0:
            self._idle_since = None
        elif self._idle_since is None or not is_as_before or now - self.sampled_at > _LONGEST_GAP_SECONDS:
            self._idle_since = now
        self.sample, self.sampled_at = sample, now
        self.health.observe(sample)
        self.host_trouble = (
            "the driver asks for a reboot" if sample.recovery is Recovery.REBOOT else sample.host_trouble
        )
        if sample.power_limit_watts not in (None, self.facts.power_limit_watts):
            self.facts = replace(self.facts, power_limit_watts=sample.power_limit_watts)
        if sample.processes is not None or sample.memory_used_mib is not None:
            self._note_processes(sample, identities)

    def find_foreign_use(self, holders: Sequence[CardHolder] | None) -> None:
        """None for holders that are not known yet."""
        if holders is not None:
            self.sightings = {
                pid: replace(seen, owners=possible_owners(pid, holders, seen.owners))
                for pid, seen in self.sightings.items()
            }
        meant = {holder.mark: holder.allocation_id for holder in holders or () if holder.mark}
        marks = {pid: meant.get(seen.identity.mark, seen.identity.mark) for pid, seen in self.sightings.items()}
        owners = {pid: seen.owners or () for pid, seen in self.sightings.items()}
        mig = self.facts.mig
        placed = [
            replace(holder, gpu_instance_id=instance.gpu_instance_id)
            if holder.slot and (instance := instance_at(mig, *holder.slot))
            else holder
            for holder in holders or ()
        ]
        instance_ids = [instance.gpu_instance_id for instance in self.mig_instances()]
        found = account(self.processes, marks, owners, placed, self.finding.foreign, instance_ids)
        self.finding, self._holders = with_forgotten(found, placed), placed
        if self.wants_scrubs:
            self.unscrubbed |= {each.allocation_id: each for each in found.excusing if not each.claimed}
            present = {each.allocation_id for each in placed}
            # Where another job has come, the scrub is left to that job's reset, or to the next `prepare`.
            self.unscrubbed = {
                key: each for key, each in self.unscrubbed.items() if key in present or not self._is_held(each.slot)
            }

    def mig_instances(self) -> Sequence[MigInstance]:
        return self.facts.mig.instances if self.facts.mig else ()

    def is_idle(self, slot: Slot | None) -> bool:
        """Whether the last reading showed no process in that MIG instance, or for None on the card."""
        if instance := slot and instance_at(self.facts.mig, *slot):
            return not any(process.may_use(instance.gpu_instance_id) for process in self.processes)
        return not self.processes

    def ready_to_scrub(self) -> list[CardHolder]:
        return [each for each in self.unscrubbed.values() if not self._is_held(each.slot) and self.is_idle(each.slot)]

    def reportable(self) -> object:
        """Differs whenever `message` would."""
        return (
            self.facts,
            self.health.status,
            self.finding,
            self._unmarked_users(),
            self.host_trouble,
            self.health.record,
        )

    def message(self) -> pb.Device:
        device, status = device_message(self.facts), self.health.status
        device.health = pb.Health.Value(f"HEALTH_{status.condition.name}")
        device.health_reason, device.fault_id = clipped(status.reason), status.fault_id
        if foreign := self.finding.foreign:
            memory_mib = plausible(foreign.memory_mib, 0, MAX_DEVICE_MEMORY_MIB)
            device.foreign_use.CopyFrom(pb.ForeignUse(processes=foreign.processes, memory_mib=memory_mib))
        for instance in device.mig.instances:
            instance.foreign = instance.gpu_instance_id in self.finding.foreign_instance_ids
        for holder in self._unmarked_users():
            device.unmarked_use.add(
                allocation_id=holder.allocation_id, memory_mib=None if holder.whole else holder.memory_mib
            )
        return device

    def _is_held(self, slot: Slot | None) -> bool:
        return any(None in (slot, each.slot) or each.slot == slot for each in self._holders)

    def _unmarked_users(self) -> tuple[CardHolder, ...]:
        """The scheduler grants nothing of what these held, once they have ended. So each is listed until its scrub."""
        if not self.unscrubbed:
            return self.finding.excusing
        present = [each for each in self._holders if each.allocation_id in self.unscrubbed and not each.forgotten]
        listed = (*self.finding.excusing, *present, *self.ready_to_scrub())
        return tuple({each.allocation_id: each for each in listed}.values())

    def _note_processes(self, sample: Sample, identities: Mapping[int, Identity]) -> None:
        listed = sample.processes
        if listed is None:  # Which does not show that any has gone.
            listed = tuple(process for process in self.processes if process.pid != UNLISTED)
            identities = {process.pid: self.sightings[process.pid].identity for process in listed}
        self.processes = [process for process in listed if process.pid in identities]
        self.processes += unlisted_use(listed, sample.memory_used_mib, self.facts.memory_mib)
        before, self.sightings = self.sightings, {}
        for process in self.processes:
            identity, earlier = identities.get(process.pid, Identity()), before.get(process.pid)
            owners = earlier.owners if earlier and identity.continues(earlier.identity) else None
            self.sightings[process.pid] = Sighting(identity, owners)
