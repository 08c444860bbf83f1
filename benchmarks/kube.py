"""The real kube-scheduler, with its API server and etcd, timed from creating a pod to seeing its binding."""

import asyncio
import json
import re
import ssl
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil

from benchmarks.secured import CPU_MILLI, HOST_MEMORY_MIB, IN_FLIGHT, Result, in_flight, median_ms
from tests.kubernetes.cluster import Cluster, node

_PODS = "/api/v1/namespaces/default/pods"
_BOUND = f"{_PODS}?watch=true&fieldSelector=spec.nodeName%21%3D&resourceVersion="
_NAME = re.compile(rb'"name":"(pod-\d+)"')
_VERSION = re.compile(rb'"resourceVersion":"(\d+)"')
_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _QuietCluster(Cluster):
    """The tests have the scheduler log each decision, which would slow it."""

    def _run(self, program: str, *arguments: str, name: str | None = None) -> Any:
        return super()._run(program, *(each for each in arguments if not each.startswith("-v=")), name=name)

    def _wait(self, server: Any, is_ready: Any) -> None:
        if server is not self.servers.get("kube-scheduler"):
            super()._wait(server, is_ready)


class _Api:
    """HTTP/1.1 by hand: a library's client costs a millisecond a call, on cores that it shares with Kubernetes."""

    def __init__(self, cluster: Cluster) -> None:
        self._host, _, self._port = cluster.url.removeprefix("https://").partition(":")
        self._tls = ssl.create_default_context(cafile=cluster.ca_file)
        self._headers = f"Host: {self._host}\r\nAuthorization: Bearer {cluster.admin_token}\r\n"
        self._headers += "Content-Type: application/json\r\n"
        self._idle: list[_Connection] = []

    async def create(self, path: str, content: dict[str, Any]) -> None:
        reader, _ = connection = self._idle.pop() if self._idle else await self._connect()
        head = await self._send(connection, "POST", path, json.dumps(content).encode())
        if length := re.search(rb"content-length: (\d+)", head):
            await reader.readexactly(int(length[1]))
        else:
            while await self.chunk(reader):
                pass
        self._idle.append(connection)

    async def watch(self, path: str) -> _Connection:
        await self._send(connection := await self._connect(), "GET", path, b"")
        return connection

    async def chunk(self, reader: asyncio.StreamReader) -> bytes:
        return (await reader.readexactly(int(await reader.readline(), 16) + 2))[:-2]

    async def lines(self, reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
        """Until the server ends the response, or the connection."""
        unread = b""
        with suppress(ValueError, asyncio.IncompleteReadError, ConnectionError):
            while chunk := await self.chunk(reader):
                *lines, unread = (unread + chunk).split(b"\n")
                for line in lines:
                    yield line

    def close(self) -> None:
        for _, writer in self._idle:
            writer.transport.abort()

    async def _connect(self) -> _Connection:
        return await asyncio.open_connection(self._host, self._port, ssl=self._tls)

    async def _send(self, connection: _Connection, verb: str, path: str, body: bytes) -> bytes:
        connection[1].write(
            f"{verb} {path} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n".encode() + body
        )
        head = await connection[0].readuntil(b"\r\n\r\n")
        assert head.split()[1].startswith(b"2"), head
        return head.lower()


def _node(of_fleet: dict[str, Any]) -> dict[str, Any]:
    capacity = {
        "cpu": of_fleet["cpu_cores"],
        "memory": f"{of_fleet['host_memory_mib']}Mi",
        "nvidia.com/gpu": of_fleet["gpus"],
    }
    made: dict[str, Any] = node(
        of_fleet["name"], labels=of_fleet["labels"], capacity={key: str(value) for key, value in capacity.items()}
    )
    return made


def _pod(name: str) -> dict[str, Any]:
    amounts = {"cpu": f"{CPU_MILLI}m", "memory": f"{HOST_MEMORY_MIB}Mi", "nvidia.com/gpu": "1"}
    return {
        "metadata": {"name": name},
        "spec": {"containers": [{"name": "c", "image": "i", "resources": {"limits": amounts}}]},
    }


async def _measure(cluster: Cluster, nodes: Sequence[dict[str, Any]], one_at_a_time: int, under_load: int) -> Result:
    api, numbers, waiting = _Api(cluster), count(), dict[bytes, asyncio.Future[None]]()

    async def place(_: int) -> None:
        name = f"pod-{next(numbers)}"
        waiting[name.encode()] = bound = asyncio.get_running_loop().create_future()
        await api.create(_PODS, _pod(name))
        await bound

    async def follow() -> None:
        """The API server closes a watch that falls behind, so it is opened again from the last version seen."""
        version = b"0"
        while True:
            bindings, watching = await api.watch(_BOUND + version.decode())
            try:
                async for event in api.lines(bindings):
                    if event.startswith(b'{"type":"ERROR"'):  # That version is too old, so it starts from the present.
                        version = b"0"
                    elif (name := _NAME.search(event)) and (seen := _VERSION.search(event)):
                        version = max(version, seen[1], key=int)
                        if bound := waiting.pop(name[1], None):
                            bound.set_result(None)
            finally:
                watching.transport.abort()

    await in_flight(lambda each: api.create("/api/v1/nodes", _node(each)), nodes, IN_FLIGHT)
    following, this = asyncio.create_task(follow()), asyncio.current_task()
    following.add_done_callback(lambda done: done.cancelled() or (this and this.cancel(repr(done.exception()))))
    cluster.start_scheduler()
    await place(0)  # It is ready once it has bound a pod.
    await asyncio.sleep(2)
    idle_ms, start = await median_ms(place, range(one_at_a_time)), time.perf_counter()
    await in_flight(place, range(under_load), IN_FLIGHT)
    rate = under_load / (time.perf_counter() - start)
    following.cancel()
    api.close()
    memory = sum(psutil.Process(server.process.pid).memory_info().rss for server in cluster.servers.values())
    return Result(rate, idle_ms, memory / 1e6)


def measure_kubernetes(folder: Path, nodes: Sequence[dict[str, Any]], one_at_a_time: int, under_load: int) -> Result:
    with _QuietCluster(folder) as cluster:
        return asyncio.run(asyncio.wait_for(_measure(cluster, nodes, one_at_a_time, under_load), 600))
