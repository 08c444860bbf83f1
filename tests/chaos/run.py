"""One run: start everything, deal the faults, let it settle, and judge."""

import random
import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc

from rackwise import Budget, RackwiseError
from tests.chaos import cards, mutants
from tests.chaos.cards import judge_limits
from tests.chaos.faults import Faults
from tests.chaos.judge import judge, judge_ledger
from tests.chaos.load import CAPS_WATTS, FLEET, FLOOR_PERCENT, SHARING_RACK, Load
from tests.chaos.submissions import Submitter
from tests.checker import fetch_history
from tests.checker.history import BrokenHistoryError
from tests.deployments import SERVICES
from tests.node.workshop import USER
from tests.postgres import Postgres
from tests.processes import RACKWISE, Server, eventually
from tests.standbys import Standbys
from tests.wire import Wires

LEADER_TIMEOUT_SECONDS = 2


@dataclass
class Report:
    faults: Counter = field(default_factory=Counter)
    violations: list[str] = field(default_factory=list)
    told: object = None
    settled_commits: int = 0
    depositions: int = 0
    submissions: int = 0
    limits_set: int = 0
    story: list = field(default_factory=list)
    """What the submitted jobs wrote."""


def run(folder, seed, *, faults=0, script=(), mutant=None, doubled=SERVICES, say=lambda _: None):
    """Deals `faults` from shuffled decks, or else those of the `script`."""
    report, chance = Report(), random.Random(seed)
    program = (sys.executable, mutants.__file__, mutant) if mutant else RACKWISE
    with Postgres("shared_buffers=32MB") as postgres, ExitStack() as running:
        wires, url = running.enter_context(Wires()), postgres.new_database()
        settings = {"leader_timeout_seconds": LEADER_TIMEOUT_SECONDS, "log_format": "text"}
        settings |= {"execute": "commands", "execute_user": USER, "advertise_address": "localhost"}
        # Its jobs' user must reach their folder. A mutant might never finish them.
        submitter = Submitter(Path(running.enter_context(TemporaryDirectory(prefix="job-"))), random.Random(seed))
        standbys = Standbys(folder, FLEET, url, doubled=doubled, wires=wires, program=program, **settings)
        standbys.node_program = sys.executable, cards.__file__, str(limits := folder / "limits.txt")
        running.enter_context(standbys)
        client = running.enter_context(standbys.client(retry_seconds=60))
        client.apply_budgets([Budget(domain=domain, cap_watts=watts) for domain, watts in CAPS_WATTS.items()])
        client.apply_budgets([Budget(domain=SHARING_RACK, share_power=True, floor_percent=FLOOR_PERCENT)])
        with Load(standbys, seed, None if mutant else submitter) as load:
            report.told, dealer = load.told, Faults(standbys, postgres, load, chance, LEADER_TIMEOUT_SECONDS)
            deck = list(script)
            while len(deck) < faults:
                deck += chance.sample(dealer.deck(), len(dealer.deck()))
            try:
                _wait_for_grants(load, 20)
                for number, (kind, *arguments) in enumerate(deck[: faults or None], 1):
                    say(f"{number:>4}  {kind.replace('_', ' ')} {' '.join(arguments)}")
                    getattr(dealer, kind)(*arguments)
                    report.faults[kind] += 1
                    # Otherwise the next fault strikes in the middle of the recovery.
                    if script or chance.random() < 0.7:
                        _wait_for_grants(load, 3)
                _wait_for_grants(load, 20)
                standbys.wait_until_up()
            except AssertionError as error:
                report.violations.append(f"it made no progress: {error}")
                say(report.violations[-1])
            try:
                submitter.wait_for_all(client)
            except AssertionError:
                left = [f"{each.id}: {each.message or each.waiting.message}" for each in submitter.live(client)]
                report.violations.append(f"submitted jobs did not end: {left}")
        report.submissions, report.story = len(submitter.stored), submitter.story()
        try:
            report.violations += judge_ledger(client, load.told)
        except (AssertionError, RackwiseError) as error:
            report.violations.append(f"the ledger did not catch up: {error}")
        running.close()
        report.violations += judge_limits(limits, CAPS_WATTS[SHARING_RACK])
        report.limits_set = len(limits.read_text().splitlines())
        try:
            history = _history(folder, url)
        except BrokenHistoryError as error:
            report.violations.append(str(error))
        else:
            report.violations += [*judge(load.told, history), *submitter.judge(history, report.story)]
    for name, text in standbys.logs().items():
        report.settled_commits += text.count("settled a commit")
        report.depositions += text.count("stopped leading, since")
        if "Traceback" in text:
            report.violations.append(f"{name} has a traceback")
    return report


def _wait_for_grants(load, more):
    wanted = len(load.told.grants) + more
    eventually(lambda: len(load.told.grants) >= wanted, 90)
    time.sleep(0.1)


def _history(folder, url):
    """From a new process, after all the others were killed, so that it is what the database holds."""
    (fleet := folder / "no-fleet.yaml").write_text("nodes: [{name: reader, gpus: 0}]")
    arguments = ("--database", url, "--state", folder / "state", "--simulate", fleet)
    with Server(folder / "history.log", "up", "--insecure", "--listen", "127.0.0.1:0", *arguments) as server:
        try:
            return fetch_history(server.wait_ready().address)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.INTERNAL:
                raise
            raise BrokenHistoryError("the server cannot replay its history, so part of it was lost") from error
