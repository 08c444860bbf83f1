"""The service's side of one execution's folder, which supervisor/main.py describes."""

import asyncio
import fcntl
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from rackwise.errors import FailedPreconditionError, invalid_field
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1 import execute_pb2 as pb
from rackwise_node import supervisor
from rackwise_node.processes.children import Child
from rackwise_node.supervisor.main import LOST_STATUS, write_exit
from rackwise_node.supervisor.requests import SOCKET, Answer, decoded, encoded, socket_path
from rackwise_node.supervisor.streams import FRAME

READ_BYTES = 512 << 10

_SEGMENT_SHIFT = 32
_CHUNK_BYTES = 4  # What a chunk costs beside its data.
_POLL_SECONDS = 0.05
_WAIT_SECONDS = 5.0


class ExecutionFolder:
    """`receipt.pb` has what is known before the start. `release` and `reported` are flags."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.node, self.allocation_id, self.id = path.parts[-3:]
        self.made_ns = (path / "receipt.pb").stat().st_mtime_ns
        self.tenant, self.is_reported = self.noted("tenant"), self.has("reported")
        self.ended = asyncio.Event()
        """Set by whoever tends it."""
        if self.is_reported:
            self.ended.set()

    @classmethod
    def make(cls, path: Path, receipt: pb.Receipt, *, release_after: bool, tenant: str = "") -> "ExecutionFolder":
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("orders", *["release"] * release_after):
            (path / name).touch()
        (path / "tenant").write_text(tenant)
        (path / "receipt.pb").write_bytes(receipt.SerializeToString())
        return cls(path)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def note(self, name: str, text: str) -> None:
        (self.path / name).write_text(text)

    def noted(self, name: str) -> str:
        with suppress(FileNotFoundError):
            return (self.path / name).read_text()
        return ""

    @property
    def has_begun(self) -> bool:
        return self.has("lock") or self.has_ended

    @property
    def has_ended(self) -> bool:
        return self.has("exit.json")

    async def start(self, plan: dict[str, Any]) -> None:
        """The plan can hold secrets, so it is never on disk."""
        with (self.path / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = await Child.start(
                supervisor.command("main", str(self.path), str(lock.fileno())),
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            process.write(json.dumps(plan).encode())
            process.end_input()
            await process.wait()

    def started(self) -> pb.ShardStart:
        with suppress(OSError, ValueError):
            return pb.ShardStart(node=self.node, **json.loads((self.path / "start.json").read_text()))
        return pb.ShardStart(node=self.node)

    def is_lost(self) -> bool:
        """Whether its supervisor has gone without a word."""
        with suppress(OSError), (self.path / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return not self.has_ended
        return False

    def signal(self, name: str, grace_seconds: float | None, reason: str, outlasts: Sequence[str] = ()) -> None:
        if self.has_begun:
            order = {"signal": name, "grace_seconds": grace_seconds, "reason": reason, "outlasts": outlasts}
            with (self.path / "orders").open("a") as orders:
                orders.write(json.dumps(order) + "\n")
        elif grace_seconds is not None:
            self.end("STOPPED", reason)

    def end(self, outcome: str, message: str) -> None:
        result = {"outcome": outcome, "message": message, "exit_status": LOST_STATUS, "end_ns": time.time_ns()}
        write_exit(self.path, result)

    def receipt(self) -> pb.Receipt | None:
        if not self.has_ended:
            return None
        receipt = pb.Receipt.FromString((self.path / "receipt.pb").read_bytes())
        result = self._result()
        receipt.outcome = pb.ExecutionOutcome.Value(f"EXECUTION_OUTCOME_{result['outcome']}")
        receipt.exit_status, receipt.message = result["exit_status"], result["message"]
        for name, moment in (("start_ns", receipt.start_time), ("end_ns", receipt.end_time)):
            if name in result:
                moment.CopyFrom(timestamp(result[name]))
        return receipt

    async def write(self, request: pb.WriteInputRequest) -> pb.WriteInputResponse:
        """Waits some seconds for the workload to make room."""
        if not (self.has(SOCKET) or self.has_ended):
            raise FailedPreconditionError(
                f"execution {self.id} has not started, or has neither standard_input nor a terminal", reason="NO_INPUT"
            )
        size = [request.size.rows, request.size.columns] if request.HasField("size") else None
        fields = {"offset": request.offset, "end": request.end, "size": size}
        while not self.has_ended:
            if answer := await self._ask(fields, request.data, _WAIT_SECONDS):
                written = pb.WriteInputResponse(**answer[0])
                if not written.closed and written.offset < request.offset:
                    raise invalid_field("offset", f"is {request.offset}, but only {written.offset} bytes have come")
                if written.offset < request.offset + len(request.data):
                    await asyncio.sleep(_POLL_SECONDS)  # The supervisor may have had too many waiting to keep this.
                return written
            await asyncio.sleep(_POLL_SECONDS)
        return pb.WriteInputResponse(closed=True)

    async def next_output(self, cursor: int, *, waits: bool) -> pb.ShardOutput:
        """From its files or its terminal. With `waits`, it waits some seconds for news."""
        deadline = time.monotonic() + _WAIT_SECONDS * waits
        while True:
            if cursor >= 0 and self.has("terminal") and not self.has_ended:
                answer = await self._ask({"cursor": cursor}, b"", deadline - time.monotonic())
                if answer and (data := answer[1]):
                    start, chunks = answer[0]["start"], [pb.OutputChunk(data=data)]
                    return pb.ShardOutput(chunks=chunks, cursor=start + len(data), skipped=start > cursor)
            output = self.read(cursor)
            if output.chunks or output.HasField("receipt") or time.monotonic() >= deadline:
                return output
            await asyncio.sleep(_POLL_SECONDS)

    def read(self, cursor: int) -> pb.ShardOutput:
        """With the receipt once there is nothing more to read."""
        receipt, output = self.receipt(), pb.ShardOutput(cursor=cursor)  # First, so that no output can follow it.
        segment, position = divmod(cursor, 1 << _SEGMENT_SHIFT)
        kept = sorted(int(path.suffix[1:]) for path in self.path.glob("output.*")) if cursor >= 0 else []
        for number in (each for each in kept if each >= segment):
            try:
                with (self.path / f"output.{number}").open("rb") as file:
                    file.seek(start := position if number == segment else 0)
                    data = file.read(READ_BYTES)
            except FileNotFoundError:
                continue
            if length := _add_frames(output, data):
                output.skipped = number > segment and not self.has(f"output.{segment}")
                output.cursor = (number << _SEGMENT_SHIFT) + start + length
                return output
        if receipt:
            output.receipt.CopyFrom(receipt)
            if 0 <= cursor < (terminal_bytes := self._result().get("terminal_bytes", 0)):
                output.skipped, output.cursor = True, terminal_bytes
        return output

    def tail(self, most_bytes: int) -> pb.ShardOutput:
        """Its newest output. The cursor changes when there is more."""
        kept = sorted(int(path.suffix[1:]) for path in self.path.glob("output.*"))
        tail, room_bytes = pb.ShardOutput(skipped=bool(kept and kept[0])), most_bytes
        newest_first: list[tuple[int, bytes]] = []
        for number in reversed(kept):
            try:
                frames = list(_frames(data := (self.path / f"output.{number}").read_bytes()))
            except FileNotFoundError:
                break
            tail.cursor = tail.cursor or (number << _SEGMENT_SHIFT) + (frames[-1][2] if frames else 0)
            for stream, start, end in reversed(frames):
                if room_bytes < end - start + _CHUNK_BYTES:
                    newest_first.append((stream, data[max(end - max(room_bytes - _CHUNK_BYTES, 0), start) : end]))
                    tail.skipped, room_bytes = True, 0
                    break
                newest_first.append((stream, data[start:end]))
                room_bytes -= end - start + _CHUNK_BYTES
            if tail.skipped and not room_bytes:
                break
        for stream, pieces in groupby(reversed(newest_first), itemgetter(0)):
            tail.chunks.add(is_error=stream == 2, data=b"".join(piece for _, piece in pieces))
        return tail

    def _result(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / "exit.json").read_text()))
        except ValueError:  # The host lost power before the file reached the disk.
            return {"outcome": "LOST", "message": "its host restarted", "exit_status": LOST_STATUS}

    async def _ask(self, fields: dict[str, Any], data: bytes, wait_seconds: float) -> Answer | None:
        """None if the supervisor does not answer, as when it is ending."""
        with suppress(OSError, ValueError):
            async with asyncio.timeout(2 * _WAIT_SECONDS):
                with socket_path(self.path) as path:
                    reader, writer = await asyncio.open_unix_connection(path)
                with closing(writer):
                    writer.write(encoded(fields | {"length": len(data), "wait_seconds": wait_seconds}, data))
                    writer.write_eof()
                    return decoded(await reader.read())
        return None


def _add_frames(output: pb.ShardOutput, data: bytes) -> int:
    """Returns the length of the whole ones."""
    end = 0
    for stream, start, end in _frames(data):
        output.chunks.add(is_error=stream == 2, data=data[start:end])
    return end


def _frames(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each whole one's stream, and where its bytes begin and end."""
    position = 0
    while position + FRAME.size <= len(data):
        stream, length = FRAME.unpack_from(data, position)
        if (end := position + FRAME.size + length) > len(data):
            break
        yield stream, end - length, end
        position = end
