"""The faults. Each returns once it is over, though Rackwise may still be recovering."""

import signal
import time

from tests.deployments import SERVICES
from tests.processes import eventually


class Faults:
    def __init__(self, standbys, postgres, load, chance, timeout_seconds):
        self._standbys, self._postgres, self._load, self._chance = standbys, postgres, load, chance
        self._timeout_seconds = timeout_seconds

    def deck(self):
        """Every kind for every service, and the scheduler's twice. Each card is a kind and its arguments."""
        of_a_service = ("kill", "freeze", "lose_a_commit", "lose_its_answer", "cut_database", "silence_database")
        cards = [
            (kind, each)
            for kind in (*of_a_service, "strand_commits", "cut_callers")
            for each in (*SERVICES, "scheduler")
        ]
        return [*cards, ("kill_both", "scheduler"), ("kill_node",), *[("crash_postgres",), ("restart_postgres",)] * 2]

    def kill(self, service):
        self._kill_and_start(self._leader(service))

    def kill_both(self, service):
        self._kill_and_start(*self._standbys.of(service))

    def kill_node(self):
        self._kill_and_start(self._standbys.node)

    def freeze(self, service):
        """Until it is deposed, and its successor has changed things."""
        frozen, insisting = self._leader(service), None
        frozen.signal(signal.SIGSTOP)
        try:
            self._standbys.leader(service, but=frozen)
            before = len(changes := self._load.told.changes_by(service))
            eventually(lambda: len(changes) > before + 1, 90)
            if service == "scheduler":
                insisting = self._load.insist_at(frozen.address, 10)
            time.sleep(self._chance.uniform(0.3, 1))
        finally:
            frozen.signal(signal.SIGCONT)
        if insisting:
            insisting.result()

    def lose_a_commit(self, service, *, delivered=False):
        def has_cut_one():
            wire = self._leader(service).to_database
            wire.cut_next_commit(delivered=delivered)
            was_cut = wire.has_cut_a_commit.wait(5)
            wire.spare_commits()
            return was_cut

        # The last fault may be about to depose the leader, and a standby commits nothing.
        assert any(has_cut_one() for _ in range(6)), f"{service} committed nothing for 30 s"

    def lose_its_answer(self, service):
        self.lose_a_commit(service, delivered=True)

    def cut_database(self, service):
        self._leader(service).to_database.cut()

    def silence_database(self, service):
        """For less than the leader's timeout, or for more."""
        wire = self._leader(service).to_database
        wire.silent = True
        time.sleep(self._chance.choice((0.5, 1.5)) * self._timeout_seconds)
        wire.cut()

    def strand_commits(self, service):
        """The leader dies with changes on their way to the database."""
        leader = self._leader(service)
        leader.to_database.silent = True
        time.sleep(self._timeout_seconds / 2)
        leader.server.stop(signal.SIGKILL)
        leader.to_database.cut()
        self._standbys.start(leader)

    def cut_callers(self, service):
        leader = self._leader(service)
        wires = (leader.for_callers, leader.for_peers)
        for wire in wires:
            wire.silent = True
        time.sleep(self._chance.choice((0, 0.3, 1)))
        for wire in wires:
            wire.cut()

    def crash_postgres(self):
        self._postgres.stop(crash=True)
        self._postgres.start()

    def restart_postgres(self):
        self._postgres.stop(crash=False)
        time.sleep(self._chance.uniform(0, self._timeout_seconds))
        self._postgres.start()

    def _leader(self, service):
        self._standbys.wait_until_up(*self._standbys.of(service))
        return self._standbys.leader(service)

    def _kill_and_start(self, *members):
        for member in members:
            member.server.stop(signal.SIGKILL)
        for member in members:
            self._standbys.start(member)
