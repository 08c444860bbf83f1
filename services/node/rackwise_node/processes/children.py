"""Starts a program, and talks to it from the event loop.

The loop's own way will not do: uvloop starts programs with fork(), which is unsafe beside gRPC's threads, and Popen
uses vfork().
"""

import asyncio
import os
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any, Self

_LINE_BYTES = 1 << 16


class _Output(asyncio.StreamReaderProtocol):
    def eof_received(self) -> bool:
        super().eof_received()
        return False  # Or uvloop keeps the pipe open, as it would a socket that can still be written to.


class Child:
    """A stream that was not asked for as a pipe reads as empty."""

    def __init__(self, process: "subprocess.Popen[bytes]", line_bytes: int) -> None:
        self.pid = process.pid
        self.stdout, self.stderr = asyncio.StreamReader(line_bytes), asyncio.StreamReader(line_bytes)
        self._process = process
        self._stdin: asyncio.WriteTransport | None = None
        self._loop, self._ended = asyncio.get_running_loop(), asyncio.Event()
        threading.Thread(target=self._reap, name=f"wait-{self.pid}", daemon=True).start()

    @classmethod
    async def start(cls, command: Sequence[str], *, line_bytes: int = _LINE_BYTES, **options: Any) -> Self:
        """The options are Popen's, and so is the OSError."""
        child = cls(subprocess.Popen(command, bufsize=0, **options), line_bytes)
        try:
            await child._connect()
        except BaseException:
            child.kill()
            raise
        return child

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    def write(self, data: bytes) -> None:
        """What a program that has gone cannot read is dropped."""
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(data)

    def end_input(self) -> None:
        if self._stdin:
            self._stdin.close()

    def kill(self) -> None:
        self._process.kill()

    async def wait(self) -> int:
        await self._ended.wait()
        return self._process.wait()

    async def _connect(self) -> None:
        if self._process.stdin:
            self._stdin, _ = await self._loop.connect_write_pipe(asyncio.Protocol, self._for_loop(self._process.stdin))
        await self._read(self._process.stdout, self.stdout)
        await self._read(self._process.stderr, self.stderr)

    async def _read(self, pipe: IO[bytes] | None, reader: asyncio.StreamReader) -> None:
        if pipe:
            await self._loop.connect_read_pipe(lambda: _Output(reader), self._for_loop(pipe))
        else:
            reader.feed_eof()

    def _for_loop(self, pipe: IO[bytes]) -> IO[bytes]:
        """uvloop closes the descriptor and then its file, by when another thread may have been given that number."""
        if isinstance(self._loop, asyncio.BaseEventLoop):
            return pipe
        with pipe:
            return open(os.dup(pipe.fileno()), pipe.mode, buffering=0, closefd=False)

    def _reap(self) -> None:
        self._process.wait()
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._note_end)

    def _note_end(self) -> None:
        self.end_input()
        self._ended.set()
