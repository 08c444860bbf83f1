"""Checks that a replica answers on its port."""

import asyncio
import http
import socket

from rackwise.errors import RackwiseError
from rackwise.v1.allocation_pb2 import AttemptTerms, ShardRun
from rackwise_node.drivers.execution import ports
from rackwise_node.runner.runners import Runners

CHECK_SECONDS, EAGER_SECONDS, ANSWER_SECONDS = 1.0, 0.25, 3.0
FAILURES_TO_BE_UNREADY = 3


class Readiness:
    """A replica's check. Only one of the job's own processes can pass it, whatever else has that port."""

    def __init__(self, runners: Runners, allocation_id: str, terms: AttemptTerms, run: ShardRun) -> None:
        self._runners, self._id, self._path = runners, allocation_id, terms.check_path
        self._port = terms.check_port or run.service_port
        self._failures = 0 if run.ready else FAILURES_TO_BE_UNREADY

    @property
    def pause_seconds(self) -> float:
        return EAGER_SECONDS if self._failures >= FAILURES_TO_BE_UNREADY else CHECK_SECONDS

    async def check(self) -> bool:
        """Whether it is ready. One that has passed stays so through a failure or two."""
        self._failures = 0 if await self._passes() else self._failures + 1
        return self._failures < FAILURES_TO_BE_UNREADY

    async def _passes(self) -> bool:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                with await ports.connect(await self._runners.processes(self._id), self._port) as connection:
                    return not self._path or await self._gets(connection)
        except (RackwiseError, OSError, ValueError):
            return False

    async def _gets(self, connection: socket.socket) -> bool:
        """Only the status line is read, so no answer can cost more than that."""
        reader, writer = await asyncio.open_connection(sock=connection.dup(), limit=1024)
        try:
            writer.write(
                f"GET {self._path} HTTP/1.1\r\nHost: localhost:{self._port}\r\nConnection: close\r\n\r\n".encode()
            )
            version, _, rest = (await reader.readline()).partition(b" ")
        finally:
            writer.close()
        return version.startswith(b"HTTP/") and http.HTTPStatus.OK <= int(rest[:3]) < http.HTTPStatus.BAD_REQUEST
