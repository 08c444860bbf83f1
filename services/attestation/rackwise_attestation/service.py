"""Puts attestation together."""

from rackwise.runtime.clock import NS_PER_SECOND
from rackwise.runtime.enforcement import Enforcement
from rackwise.runtime.host import Service
from rackwise.runtime.node_mirror import NodeMirror
from rackwise.runtime.shared_key import create_shared_key, read_shared_key
from rackwise.runtime.surroundings import Surroundings
from rackwise.v1 import attestation_pb2
from rackwise_attestation.api import AttestationServicer
from rackwise_attestation.nonces import Nonces
from rackwise_attestation.settings import AttestationSettings
from rackwise_attestation.store import MIGRATIONS, verdict_collection
from rackwise_attestation.subjects import Subjects
from rackwise_attestation.verdicts import Judge


def build(settings: AttestationSettings, surroundings: Surroundings) -> Service:
    if settings.shared_key_file is None and not settings.shared_key_path.exists():
        create_shared_key(settings.shared_key_path)
    judge = Judge(
        read_shared_key(settings.shared_key_path),
        verdict_ns=int(settings.verdict_seconds * NS_PER_SECOND),
        failed_retry_ns=int(settings.failed_retry_seconds * NS_PER_SECOND),
    )
    verdicts = verdict_collection()
    journal = surroundings.open_journal("attestation", MIGRATIONS, [verdicts])
    nodes, subjects = NodeMirror(surroundings.peers), Subjects()
    nodes.observe(subjects.apply)
    servicer = AttestationServicer(
        journal,
        verdicts,
        subjects,
        Nonces(settings.nonce_seconds),
        judge,
        Enforcement(journal, settings.enforce_timeout_seconds),
        surroundings.clock,
        nodes,
    )
    return Service(
        servicers=[(attestation_pb2.DESCRIPTOR.services_by_name["AttestationService"], servicer)],
        background=[journal.supervise, nodes.follow],
        ready=[nodes.synced],
        on_stop=[journal.close],
    )
