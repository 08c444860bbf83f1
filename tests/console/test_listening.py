"""Where the console listens, whom it lets connect, and how it fails to start."""

import asyncio
import socket
from contextlib import AsyncExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest
from cryptography import x509

from rackwise.runtime.startup import StartupError
from rackwise_console import limits
from rackwise_console.actions.joining import address_flags
from rackwise_console.listener import open_console
from rackwise_console.settings import ConsoleSettings
from rackwise_console.tls import open_certificate
from rackwise_server.suite import console as embedded
from rackwise_server.suite.settings import SuiteSettings
from tests.console.visitor import Visitor
from tests.deployments import SERVICES
from tests.processes import free_address


@pytest.fixture
def settings(tmp_path):
    """Of a console whose control plane is away."""
    return ConsoleSettings("127.0.0.1:0", dict.fromkeys(SERVICES, free_address()), tmp_path, insecure=True)


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        yield taken.getsockname()[1]


async def start_beside(address, stack, **settings):
    process = SimpleNamespace(address=address, keep_open=stack.enter_async_context)
    process.settings = SuiteSettings(insecure=True, **settings)
    await embedded.start_console(process)


def test_only_a_server_on_the_usual_port_gives_its_console_a_fixed_one():
    servers = ["127.0.0.1:7400", "0.0.0.0:7400", "[::1]:17400", "unix:/run/a:7400"]
    expected = ["127.0.0.1:7480", "0.0.0.0:7480", "[::1]:0", "127.0.0.1:0"]
    assert list(map(embedded.default_address, servers)) == expected


async def test_a_taken_port_stops_up_only_if_it_was_asked_for(taken_port, monkeypatch, capsys):
    monkeypatch.setattr(embedded, "DEFAULT_PORT", taken_port)
    async with AsyncExitStack() as stack:
        await start_beside("127.0.0.1:7400", stack, console_listen="off")
        assert capsys.readouterr().out == ""
        await start_beside("127.0.0.1:7400", stack)
        assert int(capsys.readouterr().out.removeprefix("The console is at http://127.0.0.1:")) != taken_port
        with pytest.raises(StartupError, match=f"cannot listen on 127.0.0.1:{taken_port}: Address already in use"):
            await start_beside("127.0.0.1:7400", stack, console_listen=f"127.0.0.1:{taken_port}")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"listen": "0.0.0.0:0"}, "--insecure makes every visitor an admin"),
        ({"listen": "7480"}, "write HOST:PORT"),
        ({"key_file": "key.pem"}, "needs its certificate too"),
    ],
)
async def test_bad_settings_are_refused(settings, change, problem):
    with pytest.raises(StartupError, match=problem):
        await open_console(replace(settings, **change)).__aenter__()
    if "listen" in change:
        with pytest.raises(StartupError, match=problem):
            embedded.check_console(SuiteSettings(insecure=True, console_listen=change["listen"]))


async def test_off_loopback_it_always_speaks_tls(settings, monkeypatch):
    monkeypatch.setattr("rackwise_console.listener.is_loopback", lambda _: False)
    async with open_console(replace(settings, insecure=False)) as listener:
        assert listener.url.startswith("https://")
        reader, writer = await asyncio.open_connection(*listener.address.split(":"))
        writer.write(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert b"HTTP" not in await read_to_end(reader)
        writer.close()


def test_its_own_certificate_is_private_and_is_kept_until_the_names_change(settings, tmp_path):
    first = open_certificate(settings).own_fingerprint
    assert open_certificate(settings).own_fingerprint == first
    assert open_certificate(replace(settings, tls_names=["gpu.example"])).own_fingerprint != first
    path = tmp_path / "console.pem"
    assert path.stat().st_mode & 0o777 == 0o600
    names = x509.load_pem_x509_certificate(path.read_bytes()).extensions.get_extension_for_class(
        x509.SubjectAlternativeName
    )
    assert {"gpu.example", "localhost"} <= set(names.value.get_values_for_type(x509.DNSName))
    path.write_text("damaged")
    with pytest.raises(StartupError, match="not a certificate and its key"):
        open_certificate(replace(settings, certificate_file=path))


async def read_to_end(reader):
    try:
        return await reader.read()
    except ConnectionResetError:
        return b""


async def test_a_connection_past_the_limit_is_closed_and_the_others_are_served(settings, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS_PER_ADDRESS", 2)
    monkeypatch.setattr(limits, "IDLE_CONNECTION_SECONDS", 3600)
    async with open_console(settings) as listener:
        streams = [await asyncio.open_connection(*listener.address.split(":")) for _ in range(3)]
        answers = []
        for reader, writer in reversed(streams):
            writer.write(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")
            answers.append(b"200 OK" in await read_to_end(reader))
            writer.close()
    assert answers == [False, True, True]


async def test_a_connection_that_says_nothing_is_closed(settings, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_CONNECTION_SECONDS", 0.05)
    async with open_console(settings) as listener:
        reader, writer = await asyncio.open_connection(*listener.address.split(":"))
        assert await read_to_end(reader) == b""
        writer.close()


async def test_sign_ins_say_that_the_control_plane_is_away_and_are_limited(settings, monkeypatch):
    monkeypatch.setattr(limits, "SIGN_INS_PER_SECOND", 0.0001)
    monkeypatch.setattr(limits, "SIGN_IN_BURST", 2)
    async with open_console(settings) as listener:
        with Visitor(listener.url) as visitor:
            answers = [await asyncio.to_thread(visitor.sign_in) for _ in range(3)]
    assert [each.status_code for each in answers] == [503, 503, 429]


def test_the_join_command_names_each_service_only_where_they_run_apart():
    together = dict.fromkeys(SERVICES, "127.0.0.1:7400")
    assert address_flags(together, "head") == ["--server", "head:7400"]
    apart = together | {"facility": "facility:7402,facility-2:7412"}
    assert address_flags(apart, "head")[4:6] == ["--facility", "head:7402,head:7412"]
    assert address_flags(apart, "")[4:6] == ["--facility", "facility:7402,facility-2:7412"]


async def test_a_console_that_fails_says_so_and_leaves_nobody_waiting(settings, monkeypatch, caplog):
    monkeypatch.setattr("rackwise_console.routes.Assets", None)
    opened = open_console(settings)
    listener = await opened.__aenter__()
    reader, writer = await asyncio.open_connection(*listener.address.split(":"))
    assert await read_to_end(reader) == b""
    writer.close()
    await listener.should_stop.wait()
    assert "the console failed" in caplog.text
    with pytest.raises(ExceptionGroup):
        await opened.__aexit__(None, None, None)
