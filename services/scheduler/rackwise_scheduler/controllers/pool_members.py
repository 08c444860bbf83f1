"""Keeps the record of restricted pools' devices up to date as nodes join and change."""

from rackwise.v1.inventory_pb2 import Node
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.pools import PoolWriter


class RestrictedPools:
    """Has each node's devices recorded as members of their restricted pools."""

    def __init__(self, state: State, writer: PoolWriter) -> None:
        self._state, self._writer = state, writer
        self._rollbacks_seen, self._is_behind = state.commits.rollbacks, False
        state.views.nodes.observe(self._apply)

    def tick(self) -> None:
        commits = self._state.commits
        if (self._is_behind or self._rollbacks_seen != commits.rollbacks) and commits.can_commit():
            self._rollbacks_seen, self._is_behind = commits.rollbacks, False
            self._writer.record_fleet()

    def _apply(self, _before: Node | None, after: Node | None) -> None:
        """At once, since the node's next change may already take it out of its pool."""
        state, fleet = self._state, self._state.fleet
        if after is None or not state.sharing.pools.latest or after.name not in fleet.row_of:
            return
        if state.commits.can_commit():
            self._writer.record_node(fleet.nodes[fleet.row_of[after.name]])
        else:
            self._is_behind = True
