"""Best fit: leave as little as possible on the card, and then on the node."""

import numpy as np

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Numbers, Rows
from rackwise_scheduler.planner.model.demand import WHOLE_MILLI, DeviceDemand

CARD_BITS = 22
NODE_BITS = 17
# Weighs a node's spare CPU against its spare GPUs: 128 cores for 8 GPUs is a common build.
_CORES_PER_GPU = 16


def card_costs(fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Numbers | None:
    """What is free on each card, in the unit that the share is asked in. None where all cards are alike."""
    columns = fleet.columns
    if not request.shared:
        return None
    if request.mig is not None:
        return np.maximum(fleet.mig.costs(request.mig, columns.layout_code[rows]), np.int64(0))
    if request.virtual:
        return WHOLE_MILLI - columns.free_compute_milli[rows]  # Its pool promises level load, so the emptiest is best.
    if request.time_slice_ms:
        return columns.free_time_ms[rows]
    return (columns.free_memory_mib if request.memory_mib else columns.free_compute_milli)[rows]


def node_costs(fleet: IndexedFleet, rows: Rows) -> Numbers:
    spare = fleet.columns.free_gpu_milli[rows] + fleet.columns.free_cpu_milli[rows] // _CORES_PER_GPU
    capped: Numbers = np.minimum(spare, (1 << NODE_BITS) - 1)
    return capped
