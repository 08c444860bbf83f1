"""Puts attestation together."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import NoReturn

from rackwise.runtime.identity.shared_key import create_shared_key, read_shared_key
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.server.host import Service
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.timing.clock import every
from rackwise.runtime.watch.enforcement import Enforcement
from rackwise.runtime.watch.node_mirror import NodeMirror
from rackwise.v1 import attestation_pb2, secret_pb2
from rackwise_attestation.absentees import Absentees
from rackwise_attestation.api import AttestationServicer
from rackwise_attestation.attestors.gpu_work import GpuWorkAttestor
from rackwise_attestation.attestors.interface import Terms
from rackwise_attestation.attestors.nvidia_cc import NvidiaAttestor
from rackwise_attestation.attestors.shared_key import SharedKeyAttestor
from rackwise_attestation.bookings import Bookings
from rackwise_attestation.chips import Chips
from rackwise_attestation.gate import Gate
from rackwise_attestation.job_secrets.api import SecretServicer
from rackwise_attestation.job_secrets.escrow import Escrow
from rackwise_attestation.job_secrets.recipients import Recipients
from rackwise_attestation.job_secrets.shelf import SWEEP_SECONDS, Shelf
from rackwise_attestation.metrics import verdict_gauges
from rackwise_attestation.nudges import Nudges
from rackwise_attestation.nvidia.verifier import Verifier
from rackwise_attestation.nvidia.web import Web
from rackwise_attestation.pool_proofs import PoolProofServicer
from rackwise_attestation.rounds import Rounds
from rackwise_attestation.settings import AttestationSettings
from rackwise_attestation.store import MIGRATIONS, chip_collection, verdict_collection
from rackwise_attestation.subjects import Subjects
from rackwise_attestation.verdict_book import VerdictBook

TICK_SECONDS = 0.5


def build(settings: AttestationSettings, surroundings: Surroundings) -> Service:
    if settings.shared_key_file is None and not settings.shared_key_path.exists():
        create_shared_key(settings.shared_key_path)
    key, clock, nvidia = read_shared_key(settings.shared_key_path), surroundings.clock, settings.nvidia
    nvidia.check()
    verdicts, known_chips = verdict_collection(), chip_collection()
    journal = surroundings.open_journal("attestation", MIGRATIONS, [verdicts, known_chips])
    nodes, subjects, bookings = NodeMirror(surroundings.peers), Subjects(), Bookings(surroundings.peers)
    nodes.observe(subjects.apply)
    book, chips = VerdictBook(journal, verdicts, clock), Chips(journal, known_chips, clock)

    terms = Terms(
        settings.verdict_seconds, settings.verdict_seconds, settings.failed_retry_seconds, settings.nonce_seconds
    )
    work_terms = replace(
        terms, pass_seconds=settings.gpu_proof_verdict_seconds, retry_seconds=settings.gpu_proof_retry_seconds
    )
    rounds, web = Rounds(settings.failed_retry_seconds), Web(nvidia.fetch_timeout_seconds)
    shared_key = SharedKeyAttestor(terms, clock, key)
    work = GpuWorkAttestor(work_terms, clock, settings.gpu_proof_deadlines, rounds)
    verifier = Verifier.following(nvidia, surroundings.state / "rims", web)
    hardware = NvidiaAttestor(terms, clock, verifier, chips, nvidia.developer_tools_allowed_on)
    gate = Gate([shared_key, work, hardware], subjects, book, clock)
    absentees = Absentees(rounds, subjects, book, bookings, clock, OutageLog("ask the scheduler which cards are busy"))

    enforcement, shelf = Enforcement(journal, settings.enforce_timeout_seconds), Shelf(journal, bookings)
    servicer = AttestationServicer(journal, enforcement, nodes, subjects, book, gate, work, chips, Nudges())
    secrets = SecretServicer(bookings, Recipients(gate, book, subjects, clock), shelf, Escrow(journal, key))
    return Service(
        servicers=[
            (attestation_pb2.DESCRIPTOR.services_by_name["AttestationService"], servicer),
            (attestation_pb2.DESCRIPTOR.services_by_name["PoolProofService"], PoolProofServicer(shared_key, bookings)),
            (secret_pb2.DESCRIPTOR.services_by_name["SecretService"], secrets),
        ],
        background=[
            journal.supervise,
            nodes.follow,
            work.keep_timing_stalls,
            partial(every, TICK_SECONDS, book.follow_time),
            partial(_repeat, TICK_SECONDS, absentees.settle_rounds),
            partial(_repeat, SWEEP_SECONDS, shelf.sweep),
        ],
        ready=[nodes.synced],
        on_stop=[web.close, journal.close],
        gauges=[partial(verdict_gauges, subjects, verdicts.committed, clock)],
    )


async def _repeat(seconds: float, step: Callable[[], Awaitable[None]]) -> NoReturn:
    while True:
        await asyncio.sleep(seconds)
        await step()
