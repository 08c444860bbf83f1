"""Connections to a job's ports, through the relay and a real node."""

import random
import re
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import repeat
from queue import SimpleQueue

import pytest

from rackwise import (
    AsyncClient,
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    UnavailableError,
)
from rackwise.facts.workloads import MAX_CONNECTIONS_PER_JOB
from rackwise.v1 import execute_pb2 as pb
from tests.node.workshop import COMPRESS
from tests.processes import eventually

# The first byte of a connection says what the server does with it.
SERVER = """
import socket, socketserver, struct, time

class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        kind, sock = self.rfile.read(1), self.connection
        if kind == b"G":
            while self.rfile.readline().strip(): pass
            sock.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n<h1>A notebook</h1>")
        elif kind == b"e":
            while data := self.rfile.read1(): sock.sendall(data)
        elif kind == b"c":
            sock.sendall(b"%d" % len(self.rfile.read()))
        elif kind == b"h":
            sock.shutdown(socket.SHUT_WR)
            try: print(self.rfile.read().decode(), flush=True)
            except ConnectionResetError: print("reset", flush=True)
        elif kind == b"r":
            sock.sendall(b"half")
            self.rfile.read(1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close(), sock.close()
        elif kind == b"s":
            time.sleep(600)

socketserver.ThreadingTCPServer.request_queue_size = 256
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
print(server.server_address[1], flush=True)
server.serve_forever()
"""


class Served:
    """A job that runs that server."""

    def __init__(self, shop):
        self.shop, self.allocation = shop, shop.client.allocate(shop.job("notebook")).allocation
        workload = pb.Workload(command=["python3", "-c", SERVER])
        list(shop.client.stream(pb.ExecuteRequest(allocation_id=self.allocation.id, workload=workload, detach=True)))
        self.port = int(eventually(self.lines)[0])

    def lines(self):
        responses = self.shop.client.stream(pb.ReadOutputRequest(allocation_id=self.allocation.id))
        chunks = (chunk for response in responses for chunk in response.shard.chunks if not chunk.is_error)
        return b"".join(chunk.data for chunk in chunks).decode().split("\n")[:-1]

    def forward(self, sent):
        return self.shop.client.forward(self.allocation, self.port, sent)


@pytest.fixture
def served(shop):
    return Served(shop)


def forwarding(shop, *arguments):
    """The command, and the address at which it listens."""
    process = shop.spawn("forward", *arguments)
    found = re.fullmatch(r"(127\.0\.0\.1):(\d+) -> shop:\d+\n", process.stdout.readline())
    assert found, process.stderr.read()
    return process, (found[1], int(found[2]))


def fetch(address):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open("http://{}:{}/".format(*address)) as page:
        return page.read()


def exchange(address, data):
    with socket.create_connection(address, timeout=60) as connection, connection.makefile("rb") as answer:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return answer.read()


def test_a_page_is_fetched_through_forward_which_ends_with_the_job(shop, served):
    process, address = forwarding(shop, "notebook", served.port)
    assert address[1] != served.port  # The job has that one, on this same host.
    assert fetch(address) == b"<h1>A notebook</h1>"
    shop.client.release(served.allocation)
    assert (process.wait(30), process.stderr.read()) == (0, "rackwise: notebook has ended\n")
    with pytest.raises(FailedPreconditionError, match="job 'notebook' has ended"):
        list(served.forward([]))


@pytest.mark.slow
def test_many_connections_half_close_beside_a_long_one_and_a_reset_stays_a_reset(shop, served):
    _, address = forwarding(shop, "notebook", f"0:{served.port}")
    with socket.create_connection(address, timeout=60) as long, ThreadPoolExecutor(50) as threads:
        long.sendall(b"eping")
        assert long.recv(9) == b"ping"
        sizes = range(0, 150_000, 1000)
        counted = threads.map(lambda size: int(exchange(address, b"c" + bytes(size))), sizes)
        assert list(counted) == list(sizes)
        long.sendall(b"pong")
        assert long.recv(9) == b"pong"
    with socket.create_connection(address, timeout=60) as connection:
        connection.sendall(b"r")
        assert connection.recv(9) == b"half"
        connection.sendall(b".")
        with pytest.raises(ConnectionResetError):
            connection.recv(9)


@pytest.mark.slow
def test_large_data_comes_back_whole_while_another_connection_is_stuck(served):
    def endless():
        yield b"s"
        for piece in repeat(bytes(1 << 20), 200):
            taken.append(1)
            yield piece

    def wait_on(stuck):
        with suppress(UnavailableError):
            list(stuck)

    taken, data = [], random.Random(3).randbytes(8 << 20)
    (waiting := threading.Thread(target=wait_on, args=[served.forward(endless())])).start()
    assert b"".join(served.forward([b"e", data])) == data
    assert 0 < len(taken) < 50  # The kernel's buffers take several MiB.
    served.shop.client.release(served.allocation)
    waiting.join()


def test_a_server_that_has_closed_its_side_still_reads_and_can_tell_a_caller_that_left(served):
    for ending in ("in order", "reset"):
        (sent := SimpleQueue()).put(b"h")
        with closing(served.forward(iter(sent.get, None))) as received:
            assert next(received) == b""
            sent.put(b"in order")
            if ending == "in order":
                sent.put(None)
                assert list(received) == []
        sent.put(None)
        eventually(lambda ending=ending: served.lines()[-1] == ending)


async def test_the_asyncio_client_forwards_and_raises_its_callers_own_error(shop, served):
    async def failing():
        yield b"c"
        raise KeyError("mine")

    async with AsyncClient(shop.address) as client:
        assert [data async for data in client.forward(served.allocation, served.port, [b"c12345"])] == [b"5", b""]
        with pytest.raises(KeyError, match="mine"):
            await anext(client.forward(served.allocation, served.port, failing()))


def test_a_port_of_the_host_or_of_another_job_is_not_reached(shop, served):
    other = shop.client.allocate(shop.job("other")).allocation
    with socket.create_server(("127.0.0.1", 0)) as hosts:
        for allocation, port in ((served.allocation, hosts.getsockname()[1]), (other, served.port)):
            with pytest.raises(FailedPreconditionError, match=f"no process of the job listens on port {port}"):
                list(shop.client.forward(allocation, port, [b"G\r\n\r\n"]))
        hosts.setblocking(False)
        with pytest.raises(BlockingIOError):
            hosts.accept()


@pytest.mark.slow
def test_a_server_of_a_local_run_is_reached(shop):
    port = int(shop.spawn("run", "--name", "here", "--", "python3", "-c", SERVER).stdout.readline())
    assert b"".join(shop.client.forward(shop.client.find_allocation("here"), port, [b"c123"])) == b"3"


def test_only_the_owner_may_forward_and_bad_input_is_refused(shop, cli):
    theirs = shop.client.allocate(shop.job("theirs", user="al")).allocation
    own = shop.client.allocate(shop.job("own")).allocation
    with pytest.raises(PermissionDeniedError, match="only al"):
        list(shop.client.forward(theirs, 80))
    with pytest.raises(InvalidArgumentError, match="port is 0"):
        list(shop.client.forward(own, 0))
    assert "only al" in cli("forward", "theirs", 80).err
    assert [cli("forward", "own", *words).status for words in (["80:"], ["70000"], [], [80, "--rank", 1])] == [2] * 4
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "it is in use" in cli("forward", "own", f"{taken.getsockname()[1]}:80").err


@pytest.mark.slow
def test_a_jobs_connections_are_limited_and_each_that_closes_makes_room(shop, served):
    with ExitStack() as stack, Client(shop.address, retry_seconds=0) as impatient:
        stack.callback((done := threading.Event()).set)

        def held_open():
            yield b"e."
            done.wait()

        for _ in range(MAX_CONNECTIONS_PER_JOB):
            last = stack.enter_context(closing(served.forward(held_open())))
            assert next(last) == b"."
        with pytest.raises(UnavailableError, match=f"the job has {MAX_CONNECTIONS_PER_JOB} forwarded connections"):
            list(impatient.forward(served.allocation, served.port))
        last.close()
        assert b"".join(served.forward([b"c1"])) == b"1"


@pytest.mark.slow
def test_a_restart_resets_open_connections_and_new_ones_work(shop, served):
    _, address = forwarding(shop, "notebook", served.port)
    with socket.create_connection(address, timeout=60) as before:
        before.sendall(b"e.")
        assert before.recv(1) == b"."
        shop.restart()
        with pytest.raises(ConnectionResetError):
            before.recv(1)
    assert fetch(address) == b"<h1>A notebook</h1>"


@pytest.mark.slow
@pytest.mark.container
def test_a_server_in_a_container_with_its_own_network_is_reached(shop, podman, cli):
    server = ("/bin/busybox", "httpd", "-f", "-p", "127.0.0.1:8888", "-h", "/data")
    options = ("--image", podman.image(f"zip={COMPRESS}"), "--mount", f"{shop.folder}/data:/data")
    assert cli("run", "--name", "web", "-d", *options, "--", *server).status == 0
    _, address = forwarding(shop, "web", "0:8888")

    def page():
        with suppress(OSError):
            return exchange(address, b"GET /set HTTP/1.0\r\n\r\n")

    assert eventually(page).endswith(b"\r\n\r\nsamples\n")
