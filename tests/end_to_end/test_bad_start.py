"""A start that cannot work names the cause, exits with status 2, and changes nothing."""

import shutil
import socket
import sqlite3
from contextlib import closing

import pytest

from rackwise import job
from tests.deployments import SMALL_FLEET, Embedded, write_fleet
from tests.processes import run_rackwise

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stopped_state(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("stopped")) as suite:
        with suite.client() as client:
            client.allocate(job("kept"))
        assert suite.server.stop() == 0
    return suite.state


def refused_start(folder, *flags, fleet=SMALL_FLEET, listen="127.0.0.1:0"):
    done = run_rackwise(
        "up", "--simulate", write_fleet(folder, fleet), "--state", folder / "state", "--listen", listen, *flags
    )
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert done.stderr.startswith("error: "), done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ({"memory_mb": 1}, "nodes[0].memory_mb is an unknown field"),
        ({"count": -1}, "nodes[0].count is -1, but cannot be negative"),
    ],
)
def test_a_wrong_fleet_file(tmp_path, field, cause):
    message = refused_start(tmp_path, "--insecure", fleet={"nodes": [{"name": "n", "gpus": 0, **field}]})
    assert cause in message
    assert "fleet.yaml, line " in message
    assert not (tmp_path / "state").exists()


def test_the_port_for_certificates_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refused_start(tmp_path, listen=f"127.0.0.1:{port - 100}")
    assert f"cannot listen on 127.0.0.1:{port}: Address already in use. Stop what listens there" in message
    assert "peer_listen" in message
    assert not (tmp_path / "state").exists()


def test_insecure_off_loopback(tmp_path):
    assert "refused on 0.0.0.0:0" in refused_start(tmp_path, "--insecure", listen="0.0.0.0:0")
    assert not (tmp_path / "state").exists()


def test_a_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"cannot listen on {address}: Address already in use" in refused_start(
            tmp_path, "--insecure", listen=address
        )
    assert not (tmp_path / "state").exists()


def test_a_state_folder_in_use(tmp_path):
    with Embedded(tmp_path) as first, first.client() as client:
        message = refused_start(tmp_path, "--insecure")
        assert f"{first.state} is in use" in message
        assert f"process {first.server.process.pid}" in message
        assert client.prepare_shard(client.allocate(job("still-serving")).allocation).environment


def scheduler_database(stopped_state, folder):
    shutil.copytree(stopped_state, folder / "state", ignore=shutil.ignore_patterns("*.sock"))
    return folder / "state" / "scheduler.db"


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: b"not a database" * 100, id="overwritten"),
        pytest.param(lambda content: content[: len(content) // 2], id="cut short"),
    ],
)
def test_a_damaged_database(stopped_state, tmp_path, damage):
    path = scheduler_database(stopped_state, tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    before = path.read_bytes()
    assert str(path) in refused_start(tmp_path, "--insecure")
    assert path.read_bytes() == before


def test_a_database_with_a_damaged_page_of_allocations(stopped_state, tmp_path):
    path = scheduler_database(stopped_state, tmp_path)
    with closing(sqlite3.connect(path)) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'allocations'").fetchone()
        (size,) = database.execute("PRAGMA page_size").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert str(path) in refused_start(tmp_path, "--insecure")


def test_a_database_from_a_newer_release(stopped_state, tmp_path):
    path = scheduler_database(stopped_state, tmp_path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE service_version SET version_num = '9999'")
    before = path.read_bytes()
    assert f"{path} was written by a newer Rackwise" in refused_start(tmp_path, "--insecure")
    assert path.read_bytes() == before
