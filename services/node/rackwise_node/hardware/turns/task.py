"""One shard that takes turns: its standing, its processes, and what it has had so far."""

import asyncio
from dataclasses import dataclass, field

from rackwise.facts.annotations import TURN_WEIGHT
from rackwise.v1 import workload_pb2 as pb
from rackwise.v1.allocation_pb2 import DeviceGrant
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import OPTIMIZATION_SECURITY
from rackwise_node.backends.nvidia.checkpoint import State
from rackwise_node.hardware.turns.credits import Standing
from rackwise_node.hardware.turns.swapping import Swapping


def weight_of(assigned: AssignedShard, most: int) -> int:
    text = assigned.job.annotations.get(TURN_WEIGHT, "")
    return min(max(int(text), 1), most) if text.isascii() and text.isdigit() and len(text) < 10 else 1


@dataclass(slots=True, eq=False)
class Task:
    """A shard that takes turns on its cards."""

    assigned: AssignedShard
    grants: list[DeviceGrant]
    standing: Standing
    swapping: Swapping
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # Held while its processes are being changed.
    problem: str = ""  # Why it takes no more turns.
    turn_began: float = 0.0
    charged_until: float = 0.0
    is_judged: bool = False  # This turn has shown whether it has work.
    starting_until: float = 0.0  # Its launcher was given a turn to start a process in.
    known_at_start: frozenset[int] = frozenset()
    looked_at: float = 0.0  # When its CPU time was last read, and what that was.
    cpu_seconds: float = 0.0
    stirred_at: float = 0.0
    idle_since: float = 0.0
    idle_on_card: frozenset[int] = frozenset()  # Its processes that had a context when it was found idle.
    idle_turns: int = 0  # In a row.
    turns: int = 0
    run_seconds: float = 0.0
    switches: int = 0
    switch_seconds: float = 0.0
    last_switch_seconds: float = 0.0

    @property
    def is_alone_on_cards(self) -> bool:
        return any(grant.optimization == OPTIMIZATION_SECURITY for grant in self.grants)

    @property
    def quantum_seconds(self) -> float:
        return min(grant.time_slice_ms or grant.time_quantum_ms for grant in self.grants) / 1000

    def look(self, now: float) -> float:
        """The CPU time that it has used since the last look. A process that came or went counts as use."""
        before, self.cpu_seconds, self.looked_at = self.cpu_seconds, self.swapping.cpu_seconds(), now
        return abs(self.cpu_seconds - before)

    def message(self) -> pb.Turn:
        standing = self.standing
        return pb.Turn(
            allocation_id=self.assigned.allocation_id,
            tenant=self.assigned.tenant,
            job_id=self.assigned.job_id,
            device_uuids=sorted(standing.cards),
            running=standing.running,
            idle=not standing.wants,
            swapped_out=State.CHECKPOINTED in self.swapping.parked.values(),
            weight=standing.weight,
            credit_ms=round(standing.credit * 1000),
            turns=self.turns,
            run_ms=round(self.run_seconds * 1000),
            last_switch_ms=round(self.last_switch_seconds * 1000) if self.switches else None,
            mean_switch_ms=round(self.switch_seconds * 1000 / self.switches) if self.switches else None,
            problem=self.problem,
        )
