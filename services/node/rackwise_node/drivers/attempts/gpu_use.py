"""Adds up the readings of an attempt's cards."""

from collections.abc import Mapping
from contextlib import suppress

from google.protobuf.message import DecodeError

from rackwise.v1.allocation_pb2 import GpuUse
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise_node.drivers.execution.folder import ExecutionFolder
from rackwise_node.monitor.card import Card


class GpuUseMeter:
    """The mean and the peak of one shard's use of its cards. They are kept in its folder, to outlast a restart."""

    def __init__(self, cards: Mapping[str, Card], assigned: AssignedShard, execution: ExecutionFolder) -> None:
        self.use = GpuUse()
        self._cards, self._assigned, self._path = cards, assigned, execution.path / "gpu-use.pb"
        # A reading from before its start is not its own.
        self._read_at = {
            each.uuid: cards[each.uuid].sampled_at for each in assigned.shard.devices if each.uuid in cards
        }
        with suppress(OSError, DecodeError):
            self.use.ParseFromString(self._path.read_bytes())
        self._memory_mib = self.use.mean_memory_mib * self.use.readings

    def read(self) -> None:
        use, readings_before = self.use, self.use.readings
        for grant in self._assigned.shard.devices:
            card = self._cards.get(grant.uuid)
            if card is None or card.sample is None or card.sampled_at == self._read_at.get(grant.uuid):
                continue
            self._read_at[grant.uuid] = card.sampled_at
            if (percent := card.sample.utilization_percent) is None:
                continue
            own = (each.memory_mib or 0 for each in card.processes if self._is_own(card, each.pid))
            memory_mib = (card.sample.memory_used_mib or 0) if grant.mode == SHARING_MODE_EXCLUSIVE else sum(own)
            use.readings += 1
            use.mean_utilization_percent += (percent - use.mean_utilization_percent) / use.readings
            use.peak_utilization_percent = max(use.peak_utilization_percent, percent)
            self._memory_mib += memory_mib
            use.mean_memory_mib, use.peak_memory_mib = (
                self._memory_mib // use.readings,
                max(use.peak_memory_mib, memory_mib),
            )
        if use.readings != readings_before:
            with suppress(OSError):
                self._path.write_bytes(use.SerializeToString())

    def _is_own(self, card: Card, pid: int) -> bool:
        return pid in card.sightings and card.sightings[pid].identity.mark == self._assigned.allocation_id
