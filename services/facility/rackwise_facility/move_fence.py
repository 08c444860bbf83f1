"""Puts a new restriction and a node's change of domains in one order, though two services store them.

Before inventory moves a node, it asks facility what the node would leave. Before facility restricts a domain, it has
inventory void the answers that it has not yet acted on, and reads the moves that it has. No question is answered
between that and the restriction. So either the move sees the restriction, or the restriction sees the move.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager

from rackwise.errors import UnavailableError
from rackwise.facts.domains import domains_of
from rackwise.v1.inventory_pb2 import Node


class MoveFence:
    def __init__(self, void_answers: Callable[[], Awaitable[bool]]) -> None:
        """`void_answers` says whether inventory did, and the copy of its nodes is complete."""
        self.void_answers = void_answers
        self.answering = asyncio.Lock()
        self._may_have_left: dict[str, Collection[str]] = {}  # By node.

    def note_free_to_leave(self, node: str, domains: Collection[str]) -> None:
        self._may_have_left[node] = domains

    def apply_node(self, before: Node | None, after: Node | None) -> None:
        if before and before.name in self._may_have_left:
            left = self._may_have_left[before.name]
            if after is None or set(domains_of(after.labels)).isdisjoint(left):
                del self._may_have_left[before.name]

    @asynccontextmanager
    async def restricting(self) -> AsyncIterator[None]:
        async with self.answering:
            if await self.void_answers():
                self._may_have_left.clear()
            yield

    def require_settled(self, domains: Iterable[str]) -> None:
        """While inventory is down, a domain can still be restricted, unless a node may just have left it."""
        restricted = set(domains)
        for node, left in self._may_have_left.items():
            if doubtful := restricted.intersection(left):
                raise UnavailableError(
                    f"node {node} may just have left {min(doubtful)}, and inventory does not answer: is it running?",
                    reason="STALE_VIEW",
                    metadata={"service": "inventory"},
                )
