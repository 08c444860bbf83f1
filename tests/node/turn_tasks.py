"""Real processes that take turns on the first card of the C double of the CUDA driver."""

import select
import subprocess

from rackwise import job
from rackwise.facts.annotations import TURN_WEIGHT
from rackwise.v1.pool_pb2 import Pool
from rackwise.v1.workload_pb2 import ListTurnsRequest
from tests.processes import clean_environment, eventually


class Turns:
    def __init__(self, shop):
        self.shop, self.double, self.started = shop, shop.double, []

    def pool(self, optimization):
        cards = self.shop.uuids[:1]
        pool = Pool(name="turns", device_uuids=cards, sharing_ratio=4, optimization=optimization, time_quantum_ms=20)
        self.shop.client.apply_pools([pool])

    def start(self, name, kind="busy", *, weight=1, mib=500, wrapper=()):
        wanted = job(name, pool="turns", virtual=True, memory_mib=mib)
        wanted.annotations[TURN_WEIGHT] = str(weight)
        environment = self.shop.client.prepare_shard(self.shop.client.allocate(wanted).allocation).environment
        process = subprocess.Popen(
            [*wrapper, self.double.task_program(), kind, str(mib)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=clean_environment({**self.double.environment, **environment}),
        )
        self.started.append(process)
        assert process.stdout.read(1)
        return process

    def of(self, name):
        return next(each for each in self.shop.client.call(ListTurnsRequest()).turns if each.job_id == name)

    def wait_turns(self, name, more):
        wanted = self.of(name).turns + more
        try:
            eventually(lambda: self.of(name).turns >= wanted)
        except AssertionError as error:
            error.add_note(str(list(self.shop.client.list_turns())))
            raise


def ask(process):
    process.stdin.write(b"\n")


def has_answered(process):
    return bool(select.select([process.stdout], [], [], 60)[0]) and process.stdout.read(1) == b"\n"


def answers(process):
    ask(process)
    return has_answered(process)
