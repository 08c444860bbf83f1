"""Which listening socket a forwarded connection may reach. This process plays the job."""

import ipaddress
import os
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise import FailedPreconditionError
from rackwise_node.drivers.execution import ports

IP_FREEBIND = 15


@pytest.fixture
def stack():
    with ExitStack() as own:
        yield own


@pytest.fixture
def give_away(stack):
    """Leaves a socket to a process that is not the job's."""

    def give(listener):
        with listener:
            holder = [sys.executable, "-ISc", "input()"]
            pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            stack.enter_context(subprocess.Popen(holder, pass_fds=[listener.fileno()], **pipes))

    return give


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1"])
async def test_it_connects_to_the_address_that_the_job_listens_on(host):
    if ":" in host and not socket.has_dualstack_ipv6():
        pytest.skip("needs IPv6")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as listener:
        with await ports.connect([os.getpid()], listener.getsockname()[1]) as connection:
            assert connection.getpeername() == listener.getsockname()
        with pytest.raises(FailedPreconditionError, match="no process of the job listens"):
            await ports.connect([], listener.getsockname()[1])


async def test_anothers_listener_on_the_same_port_is_passed_over_or_refused(stack, give_away):
    own = stack.enter_context(socket.create_server(("127.0.0.2", 0), reuse_port=True))
    port = own.getsockname()[1]
    give_away(socket.create_server(("127.0.0.1", port)))
    with await ports.connect([os.getpid()], port) as connection:
        assert connection.getpeername() == ("127.0.0.2", port)
    give_away(socket.create_server(("127.0.0.2", port), reuse_port=True))
    with pytest.raises(FailedPreconditionError, match="not the job's listens"):
        await ports.connect([os.getpid()], port)


async def test_a_listener_on_an_address_that_is_not_this_hosts_is_refused():
    with socket.socket() as listener:
        listener.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
        listener.bind(("192.0.2.1", 0))
        listener.listen()
        with pytest.raises(FailedPreconditionError, match="Cannot assign requested address"):
            await ports.connect([os.getpid()], listener.getsockname()[1], validate_only=True)  # This sends nothing.


@given(st.lists(st.tuples(st.ip_addresses(), st.sampled_from([80, 8888]), st.integers(1, 2**32))))
def test_the_kernels_table_gives_exactly_the_listeners_of_a_port(tmp_path_factory, rows):
    def line(address, port, inode, state="0A"):
        words = "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", address.packed))
        return f" 0: {words}:{port:04X} 00000000:0000 {state} 00000000:00000000 00:00000000 00000000 0 0 {inode} 1\n"

    table, connected = tmp_path_factory.getbasetemp() / "tcp", line(ipaddress.ip_address("127.0.0.1"), 80, 1, "01")
    table.write_text("".join(["sl local_address\n", *(line(*row) for row in rows), connected]))
    expected = [(getattr(host, "ipv4_mapped", None) or host, inode) for host, port, inode in rows if port == 80]
    assert [(each.address, each.inode) for each in ports.listeners(table, 80)] == expected
