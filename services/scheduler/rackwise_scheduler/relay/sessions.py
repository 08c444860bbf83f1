"""The streams that nodes have dialled, on which the scheduler asks them things."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Iterable

from rackwise.errors import DeadlineExceededError, UnavailableError
from rackwise.runtime.timing.pulse import Pulse
from rackwise.status import from_call_error
from rackwise.v1 import execute_pb2 as pb

MAX_ORDERS_PER_NODE = 1024
CONNECT_SECONDS = 2.0
"""A node that is only dialling again is waited for."""


class _Session:
    """One node service's stream, with the orders that are under way on it."""

    def __init__(self, runs_images: bool) -> None:
        self.runs_images = runs_images
        self.unsent: asyncio.Queue[pb.RelayResponse | None] = asyncio.Queue()
        self.waiting: dict[int, asyncio.Future[pb.RelayRequest | None]] = {}


class Sessions:
    """The connected nodes' sessions, through which an order reaches a node and its answer comes back."""

    def __init__(self) -> None:
        self._by_node: dict[str, _Session] = {}
        self._ids = itertools.count(1)
        self._connected = Pulse()

    def running_images(self, among: Iterable[str]) -> list[str]:
        return [node for node in among or self._by_node if node in self._by_node and self._by_node[node].runs_images]

    async def serve(
        self, greeting: pb.RelayRequest, answers: AsyncIterator[pb.RelayRequest]
    ) -> AsyncGenerator[pb.RelayResponse]:
        async def receive() -> None:
            try:
                async for answer in answers:
                    if (future := session.waiting.get(answer.order_id)) and not future.done():
                        future.set_result(answer)
            finally:
                session.unsent.put_nowait(None)

        session = _Session(greeting.runs_images)
        self._by_node.update(dict.fromkeys(greeting.nodes, session))
        self._connected.fire()
        receiving = asyncio.create_task(receive())
        try:
            while (order := await session.unsent.get()) is not None:
                yield order
            await receiving
        finally:
            receiving.cancel()
            for node in greeting.nodes:
                if self._by_node.get(node) is session:
                    del self._by_node[node]
            for future in session.waiting.values():
                if not future.done():
                    future.set_result(None)

    async def ask(self, node: str, order: pb.RelayResponse, timeout_seconds: float) -> pb.RelayRequest:
        if not await self._connected.until(lambda: node in self._by_node, CONNECT_SECONDS):
            raise _not_connected(f"node {node} takes no executions: it is down, or its operator has not set `execute`")
        session = self._by_node[node]
        if max(len(session.waiting), session.unsent.qsize()) >= MAX_ORDERS_PER_NODE:
            raise UnavailableError(f"node {node} has {MAX_ORDERS_PER_NODE} orders under way", reason="OVERLOADED")
        order.order_id, order.node = next(self._ids), node
        future: asyncio.Future[pb.RelayRequest | None] = asyncio.get_running_loop().create_future()
        session.waiting[order.order_id] = future
        session.unsent.put_nowait(order)
        try:
            answer = await asyncio.wait_for(future, timeout_seconds)
        except TimeoutError:
            raise DeadlineExceededError(f"node {node} gave no answer within {timeout_seconds:g} s") from None
        finally:
            del session.waiting[order.order_id]
        if answer is None:
            raise _not_connected(f"node {node} went away before it answered")
        if answer.HasField("error"):
            error = from_call_error(answer.error)
            raise type(error)(f"node {node}: {error.message}", reason=error.reason, metadata=error.metadata)
        return answer


def _not_connected(message: str) -> UnavailableError:
    return UnavailableError(message, reason="NODE_NOT_CONNECTED")
