"""A new key for the ledger, where the leader and its standby each have a state folder."""

import json
import signal
from contextlib import ExitStack

import pytest

from tests.end_to_end.test_standbys import Up
from tests.processes import eventually, run_rackwise

pytestmark = [pytest.mark.postgres, pytest.mark.slow]


class Pair:
    def __init__(self, stack, folder, url):
        self._stack, self._folder, self._url = stack, folder, url
        self.leader = Up(stack, folder / "first", url, "--insecure").wait_for("ready on")
        self.copy_keys()
        self.start_standby()

    def start_standby(self):
        self.standby = Up(self._stack, self._folder / "second", self._url, "--insecure").wait_for("standing by on")

    def copy_keys(self):
        file = self._folder / "keys.zip"
        for arguments in (
            ("backup", file, "--state", self.leader.state, "--database", self._url),
            ("restore", file, "--keys-only", "--state", self._folder / "second/state"),
        ):
            assert (done := run_rackwise("state", *arguments, "--force")).returncode == 0, done.stderr

    def fail_over(self):
        self.leader.server.stop(signal.SIGKILL)
        self.standby.wait_for("ready on")


@pytest.fixture
def pair(tmp_path, postgres):
    with ExitStack() as stack:
        yield Pair(stack, tmp_path, postgres.new_database())


def ledger(up, *arguments):
    return run_rackwise("ledger", *arguments, "--server", up.address)


def health(up):
    done = run_rackwise("health", "--server", up.address, "-o", "json")
    [process] = json.loads(done.stdout)["processes"]
    return process["state"], "ledger" in process["cause"]


def test_no_key_is_used_before_the_standby_has_it(pair):
    refused = ledger(pair.leader, "rotate", "--reseal")
    assert (refused.returncode, "--keys-only" in refused.stderr) == (1, True)
    pair.fail_over()
    assert (ledger(pair.standby, "verify").returncode, health(pair.standby)) == (0, ("ready", False))


def test_once_the_standby_has_the_key_the_rotation_goes_through_and_outlasts_a_failover(pair):
    ledger(pair.leader, "rotate", "--reseal")
    pair.copy_keys()
    assert "with key 2" in ledger(pair.leader, "rotate", "--reseal").stdout
    pair.fail_over()
    assert ledger(pair.standby, "verify").returncode == 0


def test_a_standby_that_missed_a_rotation_says_so_and_is_not_ready_when_it_takes_over(pair):
    pair.standby.server.stop()
    assert ledger(pair.leader, "rotate", "--reseal").returncode == 0
    pair.start_standby()
    eventually(lambda: health(pair.standby) == ("standby", True))
    pair.fail_over()
    assert health(pair.standby) == ("degraded", True)
