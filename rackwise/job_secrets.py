"""Seals a job's secrets on the caller's own machine, to the keys of its attested nodes, and hands them over."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from secrets import token_hex
from typing import TYPE_CHECKING

from rackwise.errors import FailedPreconditionError, InvalidArgumentError
from rackwise.facts.job_secrets import (
    MAX_SECRET_BYTES,
    SCOPE_ANNOTATION,
    context_of,
    declaration,
    declared,
    escrow_context_of,
)
from rackwise.sealing import RecipientKey
from rackwise.v1 import secret_pb2 as pb
from rackwise.v1.execute_pb2 import Workload
from rackwise.v1.job_pb2 import Job
from rackwise.v1.trust_pb2 import TRUST_TIER_UNSPECIFIED, TrustTier

if TYPE_CHECKING:
    from rackwise._sdk.async_client import AsyncClient
    from rackwise._sdk.client import Client

__all__ = ["declaration", "escrow", "escrow_async", "hand_over", "hand_over_async"]


def hand_over(
    client: "Client",
    allocation_id: str,
    secrets: Mapping[str, str],
    *,
    min_trust_tier: "TrustTier.ValueType" = TRUST_TIER_UNSPECIFIED,
    fingerprints: Collection[str] = (),
) -> list[pb.SealingKey]:
    """The job's annotations must hold `declaration(names)`. Returns the keys that were sealed to.

    With `fingerprints`, only those keys will do, so that not even the control plane can put in one of its own.
    """
    plain = _encoded(secrets)
    keys = list(client.call(pb.GetSealingKeysRequest(allocation_id=allocation_id, min_trust_tier=min_trust_tier)).keys)
    for request in _sealed(allocation_id, plain, keys, min_trust_tier, fingerprints):
        client.call(request)
    return keys


async def hand_over_async(
    client: "AsyncClient",
    allocation_id: str,
    secrets: Mapping[str, str],
    *,
    min_trust_tier: "TrustTier.ValueType" = TRUST_TIER_UNSPECIFIED,
    fingerprints: Collection[str] = (),
) -> list[pb.SealingKey]:
    plain = _encoded(secrets)
    response = await client.call(pb.GetSealingKeysRequest(allocation_id=allocation_id, min_trust_tier=min_trust_tier))
    for request in _sealed(allocation_id, plain, response.keys, min_trust_tier, fingerprints):
        await client.call(request)
    return list(response.keys)


def escrow(client: "Client", job: Job, workload: Workload, secrets: Mapping[str, str]) -> None:
    """For a submission: declares the secrets in its job, and puts them, sealed, in its workload.

    They are sealed to the attestation service, which opens each only to seal it to a node that was granted the job.
    """
    if plain := _encoded(secrets):
        _escrow(job, workload, plain, client.call(pb.GetEscrowKeyRequest()).key)


async def escrow_async(client: "AsyncClient", job: Job, workload: Workload, secrets: Mapping[str, str]) -> None:
    if plain := _encoded(secrets):
        _escrow(job, workload, plain, (await client.call(pb.GetEscrowKeyRequest())).key)


def _escrow(job: Job, workload: Workload, plain: Mapping[str, bytes], key: bytes) -> None:
    job.annotations.update(declaration([*declared(job.annotations), *plain]))
    job.annotations.setdefault(SCOPE_ANNOTATION, token_hex(16))
    for name, secret in plain.items():
        workload.escrowed_secrets[name] = RecipientKey(key).seal(secret, escrow_context_of(job.annotations, name))


def _encoded(secrets: Mapping[str, str]) -> dict[str, bytes]:
    declaration(secrets)
    encoded = {}
    for name, text in secrets.items():
        # Not by catching the error of encoding it, which would carry the text.
        if not isinstance(text, str) or any(each == "\0" or "\ud800" <= each <= "\udfff" for each in text):
            raise InvalidArgumentError(f"the secret {name} is not text, so no variable can hold it; use base64")
        encoded[name] = text.encode()
        if len(encoded[name]) > MAX_SECRET_BYTES:
            raise InvalidArgumentError(f"the secret {name} is larger than the limit of {MAX_SECRET_BYTES} bytes")
    return encoded


def _sealed(
    allocation_id: str,
    plain: Mapping[str, bytes],
    keys: Sequence[pb.SealingKey],
    tier: "TrustTier.ValueType",
    fingerprints: Collection[str],
) -> Iterator[pb.PutSecretsRequest]:
    recipients = {key.node: RecipientKey(key.key) for key in keys}
    for node, recipient in recipients.items():
        if fingerprints and recipient.fingerprint not in fingerprints:
            raise FailedPreconditionError(f"node {node} has the key {recipient.fingerprint}, which was not expected")
    for node, recipient in recipients.items():
        shard = pb.ShardSecrets(allocation_id=allocation_id, node=node)
        for name, secret in plain.items():
            sealed = recipient.seal(secret, context_of(allocation_id, node, name))
            shard.secrets.add(name=name, sealed=sealed, min_trust_tier=tier)
        yield pb.PutSecretsRequest(shard=shard)
