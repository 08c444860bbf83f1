import asyncio
import os
import signal
from subprocess import PIPE

import psutil
import pytest
import uvloop

from rackwise_node.processes.children import Child


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def run(request):
    with asyncio.Runner(loop_factory=request.param) as runner:
        yield runner.run


def test_more_than_a_pipe_holds_goes_in_and_comes_out_and_no_file_stays_open(run):
    async def echo(data):
        child = await Child.start(["sh", "-c", "cat; echo done >&2; exit 3"], stdin=PIPE, stdout=PIPE, stderr=PIPE)
        child.write(data)
        child.end_input()
        answer = await asyncio.gather(child.stdout.read(), child.stderr.read(), child.wait())
        await asyncio.sleep(0)
        return answer

    data = os.urandom(1 << 20)
    assert run(echo(data)) == [data, b"done\n", 3]
    before = psutil.Process().num_fds()
    for _ in range(20):
        run(echo(b"x"))
    assert psutil.Process().num_fds() < before + 20


def test_uvloop_closes_no_descriptor_twice():
    closes = []

    class Watched:
        def __init__(self, pipe):
            self.pipe, self.fileno = pipe, pipe.fileno

        def close(self):
            try:
                self.pipe.close()
                closes.append("once")
            except OSError:
                closes.append("twice")

    class Loop(uvloop.Loop):
        def connect_read_pipe(self, protocol, pipe):
            return super().connect_read_pipe(protocol, Watched(pipe))

        def connect_write_pipe(self, protocol, pipe):
            return super().connect_write_pipe(protocol, Watched(pipe))

    async def talk():
        child = await Child.start(["cat"], stdin=PIPE, stdout=PIPE)
        child.end_input()
        await child.wait()
        while len(closes) < 2:
            await asyncio.sleep(0)

    with asyncio.Runner(loop_factory=Loop) as runner:
        runner.run(talk())
    assert closes == ["once", "once"]


def test_a_killed_program_can_be_killed_and_written_to_again(run):
    async def kill():
        child = await Child.start(["sleep", "60"], stdin=PIPE)
        assert child.returncode is None
        child.kill()
        status = await child.wait()
        child.kill()
        child.write(b"late")
        return status, await child.stdout.read()

    assert run(kill()) == (-signal.SIGKILL, b"")


def test_a_missing_program_is_an_os_error(run, tmp_path):
    with pytest.raises(FileNotFoundError):
        run(Child.start([str(tmp_path / "missing")]))
