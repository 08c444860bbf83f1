"""A short run, its replay, and proof that a broken scheduler fails it."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import text

from rackwise.runtime.store.database import Database
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.timing.clock import RunningTime
from rackwise.v1.allocation_pb2 import EndReason
from rackwise_scheduler.api import submitting
from rackwise_scheduler.controllers.deadlines import Deadlines
from rackwise_scheduler.planner.power.ledger import PowerLedger
from rackwise_scheduler.state.freshness import Freshness
from rackwise_scheduler.submissions.runs import Runs
from rackwise_scheduler.writer.ended_requests import EndedRequests
from tests.chaos import mutants
from tests.simulation.__main__ import digest, print_story
from tests.simulation.disk import ONE_OFF_FAULTS
from tests.simulation.world import simulate

_SHORT = 150
# Where each sign was last found. It saves time, and nothing else.
_FIRST_SEEDS = {"past its limit": 4}


@pytest.mark.parametrize("seed", range(2))
def test_a_short_run_keeps_every_guarantee(seed):
    outcome = simulate(seed, _SHORT)
    assert not outcome.violations, outcome.report()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_longer_runs_keep_every_guarantee_and_between_them_meet_every_fault_and_every_ending():
    of_time = {"pause", "clock back", "clock forward", "delayed watch", "delayed call", "duplicate", "lost reply"}
    unmet = {*ONE_OFF_FAULTS, *of_time, "crash", "deposed leader", "full disk", "peer down", *EndReason.values()}
    unmet.remove(EndReason.Value("END_REASON_FORGOTTEN"))  # That takes a restore, which is no fault here.
    unmet.remove(EndReason.Value("END_REASON_OVER_SHARE"))  # These jobs use no GPU memory.
    unmet.remove(EndReason.Value("END_REASON_IDLE"))  # Nor do their cards give a utilisation.
    for seed in (102, *range(110, 140)):
        if seed > 115 and not unmet:
            break
        outcome = simulate(seed)
        assert not outcome.violations, outcome.report()
        unmet -= {*outcome.record.faults, *(change.allocation.end_reason for change in outcome.history.allocations)}
    assert not unmet


def test_a_seed_gives_the_same_history_in_another_process_whatever_its_hash_seed():
    command = [sys.executable, "-m", "tests.simulation", "--seed", "5", "--steps", "40"]
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"history {digest(simulate(5, 40))}\n" in done.stdout


def test_the_story_names_the_resource_of_an_event_that_has_no_watch(capsys):
    outcome = next(each for each in map(simulate, range(4, 20)) if each.history.unwatched)
    print_story(outcome)
    story = capsys.readouterr().out
    assert all(f"{each.event.action} {each.key} by" in story for each in outcome.history.unwatched)


def no_fence(_database, connection, new_events):
    connection.execute(text("UPDATE leader SET commits = commits + 1, revision = revision + :n"), {"n": new_events})


async def no_waiting(_journal):
    await asyncio.sleep(0)


def count_everything(time, *, counts=True):
    time.seconds = time._clock.monotonic()


def assert_caught(sign, steps=_SHORT, **kind):
    """Not every seed meets the fault that shows it, so a few are tried."""
    for seed in range(first := _FIRST_SEEDS.get(sign, 0), first + 40):
        outcome = simulate(seed, steps, **kind)
        if any(re.search(sign, each) for each in outcome.violations):
            assert f"python -m tests.simulation --seed {seed} --steps {steps}" in outcome.report()
            return
    pytest.fail(f"no seed found {sign!r}")


def test_a_reply_before_the_commit_is_caught(monkeypatch):
    monkeypatch.setattr(Journal, "settled", no_waiting)
    assert_caught("as it was not stored", 40)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("owner", "name", "broken", "sign"),
    [
        pytest.param(Database, "_fence", no_fence, "stored a write after it was deposed", id="no fencing"),
        pytest.param(PowerLedger, "set_limit", lambda *_: None, "past its limit", id="the planner ignores budgets"),
        pytest.param(Database, "_was_committed", lambda _: False, "refused with STORE_FAILED", id="a guessed commit"),
        pytest.param(EndedRequests, "allocation_id", lambda *_: None, "a second allocation", id="a revived job"),
        pytest.param(Freshness, "is_stale", lambda _: False, "rests on a stale view", id="views never go stale"),
        pytest.param(RunningTime, "advance", count_everything, "could be renewed", id="leases count outages"),
        pytest.param(Deadlines, "steps", lambda _: None, "once the faults had stopped", id="deadlines never come"),
        pytest.param(Runs, "_may_start", lambda *_: True, "is started", id="a start at each report"),
        pytest.param(submitting, "why_cancelled", lambda *_: "", "passes its dependency", id="a failure is overlooked"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, owner, name, broken, sign):
    monkeypatch.setattr(owner, name, broken)
    assert_caught(sign)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_shared_limits_never_pass_a_budget_whatever_is_down():
    unmet = {"lost confirmation", "refused limit", "reboot with limits", "late order", "crash", "deposed leader"}
    for seed in range(12):
        if seed > 2 and not unmet:
            break
        outcome = simulate(seed, shares_power=True)
        assert not outcome.violations, outcome.report()
        assert outcome.raises > 20
        unmet -= set(outcome.record.faults)
    assert not unmet


def test_a_raise_before_the_confirmation_is_caught(monkeypatch):
    mutants.early_raise(monkeypatch.setattr)
    assert_caught("the limits in .* add up to", 40, shares_power=True)
