"""What is asked of all of an allocation's nodes together. The nodes keep the state, so a restart here loses none."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress

from google.protobuf.duration_pb2 import Duration

from rackwise.errors import DeadlineExceededError, NotFoundError, RackwiseError, UnavailableError
from rackwise.facts.names import clipped
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation
from rackwise_scheduler.relay.sessions import Sessions

STOP_GRACE_SECONDS = 10
"""For a job that names no grace."""

PULL_SECONDS = 1900.0
"""Longer than a node's own limit, whose message says more."""

_QUICK_SECONDS = 30.0
_PREPARE_SECONDS = 300.0


class Executions:
    """Starts, signals and reads one allocation's executions, on all its nodes."""

    def __init__(self, sessions: Sessions, allocation: Allocation) -> None:
        self._sessions, self._allocation = sessions, allocation
        self._shards = allocation.shards

    async def start(self, request: pb.ExecuteRequest) -> list[pb.ShardStart]:
        """Returns what the caller should be told of: the shards that did not start, or not where it preferred."""
        is_ready, ready_seconds = False, _PREPARE_SECONDS + PULL_SECONDS * bool(request.workload.image)
        try:
            answers = await self._ask_all(lambda: pb.RelayResponse(ready=request), ready_seconds)
            is_ready, order = True, pb.StartOrder(execution=request, rendezvous=answers[0].rendezvous)
            answers = await self._ask_all(lambda: pb.RelayResponse(start=order), _PREPARE_SECONDS)
        except RackwiseError as error:
            if is_ready or not isinstance(error, UnavailableError):  # Otherwise the caller's retry finds them ready.
                with suppress(RackwiseError):
                    await self.stop(request.execution_id, clipped(f"it could not be started: {error.message}"))
            raise
        return [each.started for each in answers if each.started.exit_status or each.started.fallback_directory]

    async def write(self, request: pb.WriteInputRequest) -> pb.WriteInputResponse:
        """Returns once rank 0 has taken it all, or takes no more."""
        while True:
            order = pb.RelayResponse(write=request)
            try:
                written = (await self._sessions.ask(self._shards[0].node, order, _QUICK_SECONDS)).written
            except DeadlineExceededError as error:  # A write is safe to repeat, and this error tells callers so.
                raise UnavailableError(error.message, reason="NODE_NOT_CONNECTED") from None
            if written.closed or written.offset >= request.offset + len(request.data):
                return written

    async def connect(self, request: pb.ForwardRequest, tunnel_id: str) -> None:
        order = pb.ConnectOrder(allocation_id=self._allocation.id, port=request.port, tunnel_id=tunnel_id)
        await self._sessions.ask(self._shards[request.rank].node, pb.RelayResponse(connect=order), _QUICK_SECONDS)

    async def signal(self, request: pb.SignalExecutionRequest, reason: str) -> int:
        order = pb.SignalOrder(signal=request, reason=reason)
        answers = await self._ask_all(lambda: pb.RelayResponse(signal=order), _QUICK_SECONDS)
        return sum(answer.signalled.signalled for answer in answers)

    async def stop(self, execution_id: str, reason: str) -> None:
        job = self._allocation.job
        grace = job.grace if job.HasField("grace") else Duration(seconds=STOP_GRACE_SECONDS)
        await self.signal(
            pb.SignalExecutionRequest(allocation_id=self._allocation.id, execution_id=execution_id, grace=grace), reason
        )

    async def have_ended(self, execution_id: str) -> bool:
        """In order, so that all but the last shard's report cost few questions."""
        for shard in self._shards:
            with suppress(NotFoundError):
                if not (await self._read(shard.node, execution_id, -1, waits=False)).HasField("receipt"):
                    return False
        return True

    async def output(
        self, execution_id: str, cursors: Mapping[int, int], *, follow: bool, only_rank: int | None = None
    ) -> AsyncGenerator[pb.ShardOutput]:
        """A shard is asked for more only once its last piece has gone out, so a slow reader costs no memory."""

        def ask(rank: int, cursor: int) -> None:
            reading[asyncio.create_task(self._read(self._shards[rank].node, execution_id, cursor, waits=follow))] = rank

        reading: dict[asyncio.Task[pb.ShardOutput], int] = {}
        try:
            for rank in range(len(self._shards)) if only_rank is None else [only_rank]:
                ask(rank, max(cursors.get(rank, 0), 0))
            while reading:
                for task in (await asyncio.wait(reading, return_when=asyncio.FIRST_COMPLETED))[0]:
                    rank, output = reading.pop(task), task.result()
                    output.rank, output.node = rank, self._shards[rank].node
                    if output.chunks or output.HasField("receipt"):
                        yield output
                    if not output.HasField("receipt") and (follow or output.chunks):
                        ask(rank, output.cursor)
        finally:
            for task in reading:
                task.cancel()
            await asyncio.gather(*reading, return_exceptions=True)

    async def _read(self, node: str, execution_id: str, cursor: int, *, waits: bool) -> pb.ShardOutput:
        order = pb.ReadOrder(allocation_id=self._allocation.id, execution_id=execution_id, cursor=cursor, waits=waits)
        return (await self._sessions.ask(node, pb.RelayResponse(read=order), _QUICK_SECONDS)).output

    async def _ask_all(self, order: Callable[[], pb.RelayResponse], timeout_seconds: float) -> list[pb.RelayRequest]:
        """Every node is heard out before the first error is raised."""
        asked = (self._sessions.ask(shard.node, order(), timeout_seconds) for shard in self._shards)
        answers = []
        for answer in await asyncio.gather(*asked, return_exceptions=True):
            if isinstance(answer, BaseException):
                raise answer
            answers.append(answer)
        return answers
