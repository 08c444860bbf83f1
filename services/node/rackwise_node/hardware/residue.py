"""Pure rules: which tenants' data may be left in each part of a card's memory."""

from collections import defaultdict

from rackwise.limits import MAX_MIG_POSITIONS
from rackwise.v1.allocation_pb2 import DeviceGrant
from rackwise.v1.job_pb2 import SHARING_MODE_MIG

ANYONE = "*"
"""Stands for users that the node cannot name. It is no tenant's name."""
WHOLE_CARD = range(MAX_MIG_POSITIONS)


def positions_of(grant: DeviceGrant) -> range:
    """A share's memory can lie anywhere on its card."""
    if grant.mode != SHARING_MODE_MIG:
        return WHOLE_CARD
    return range(grant.mig_start, grant.mig_start + max(grant.mig_size, 1))


class Residue:
    """Which tenants' data may be left in each part of each card's memory."""

    def __init__(self) -> None:
        self._positions: defaultdict[str, dict[str, set[int]]] = defaultdict(dict)  # By card, then tenant.

    def add(self, uuid: str, positions: range, tenant: str) -> None:
        self._positions[uuid].setdefault(tenant, set()).update(positions)

    def clear(self, uuid: str, positions: range) -> None:
        left = {tenant: used.difference(positions) for tenant, used in self._positions[uuid].items()}
        self._positions[uuid] = {tenant: used for tenant, used in left.items() if used}

    def has_others(self, uuid: str, positions: range, tenant: str | None) -> bool:
        """For None, whether anyone's data may be there."""
        return any(other != tenant and not used.isdisjoint(positions) for other, used in self._positions[uuid].items())
