"""The servicer of SecretService."""

from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError, NotFoundError, invalid_field
from rackwise.facts.job_secrets import ANNOTATION, MAX_SECRET_BYTES, MAX_SECRETS, declared
from rackwise.facts.names import check_count, check_name, check_range, quoted
from rackwise.runtime.access.callers import may_see, require_node, require_user
from rackwise.sealing import RecipientKey
from rackwise.sealing.hybrid import OVERHEAD_BYTES
from rackwise.v1 import secret_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, Allocation, Shard
from rackwise.v1.trust_pb2 import TrustTier
from rackwise_attestation.bookings import Bookings
from rackwise_attestation.job_secrets.escrow import Escrow
from rackwise_attestation.job_secrets.recipients import Recipients
from rackwise_attestation.job_secrets.shelf import Shelf

_HIGHEST_TIER = max(TrustTier.values())


@dataclass(frozen=True, slots=True)
class SecretServicer:
    bookings: Bookings
    recipients: Recipients
    shelf: Shelf
    escrow: Escrow

    async def GetSealingKeys(self, request: pb.GetSealingKeysRequest) -> pb.GetSealingKeysResponse:
        check_range("min_trust_tier", request.min_trust_tier, _HIGHEST_TIER)
        allocation = await self._own(request.allocation_id)
        tier = max(allocation.job.min_trust_tier, request.min_trust_tier)
        return pb.GetSealingKeysResponse(keys=[self.recipients.key_of(shard, tier) for shard in allocation.shards])

    async def PutSecrets(self, request: pb.PutSecretsRequest) -> pb.PutSecretsResponse:
        given = request.shard
        check_count("shard.secrets", given.secrets, MAX_SECRETS)
        for secret in given.secrets:
            check_range("shard.secrets.min_trust_tier", secret.min_trust_tier, _HIGHEST_TIER)
            check_range(
                "shard.secrets.sealed, in bytes,", len(secret.sealed), OVERHEAD_BYTES + MAX_SECRET_BYTES, OVERHEAD_BYTES
            )
        allocation = await self._own(given.allocation_id, "shard.allocation_id")
        names = declared(allocation.job.annotations)
        header = RecipientKey(self._key_for(allocation, given.node, list(given.secrets)).key).header
        for secret in given.secrets:
            if secret.name not in names:
                raise FailedPreconditionError(
                    f"job {allocation.job.id} does not list {quoted(secret.name)} in its annotation {ANNOTATION}"
                )
            if not secret.sealed.startswith(header):
                raise invalid_field("shard.secrets", f"has {secret.name}, which is not sealed to node {given.node}")
        given.tenant = allocation.job.tenant
        await self.shelf.put(given)
        return pb.PutSecretsResponse()

    async def FetchSecrets(self, request: pb.FetchSecretsRequest) -> pb.FetchSecretsResponse:
        require_node(request.node)
        check_name("allocation_id", request.allocation_id)
        allocation = await self.bookings.allocation(request.allocation_id)
        if allocation is None or all(shard.node != request.node for shard in allocation.shards):
            raise NotFoundError(f"node {quoted(request.node)} has no allocation {request.allocation_id}")
        if request.escrowed_secrets:
            return pb.FetchSecretsResponse(secrets=await self._from_escrow(_active(allocation), request))
        secrets = self.shelf.of(request.allocation_id, request.node)
        self._key_for(_active(allocation), request.node, secrets)
        return pb.FetchSecretsResponse(secrets=secrets)

    async def GetEscrowKey(self, _request: pb.GetEscrowKeyRequest) -> pb.GetEscrowKeyResponse:
        return pb.GetEscrowKeyResponse(key=(await self.escrow.key()).public.to_bytes())

    async def _from_escrow(self, allocation: Allocation, request: pb.FetchSecretsRequest) -> list[pb.SealedSecret]:
        job, given = allocation.job, request.escrowed_secrets
        check_count("escrowed_secrets", given, MAX_SECRETS)
        if not allocation.HasField("attempt") or given.keys() - set(declared(job.annotations)):
            raise FailedPreconditionError(f"allocation {allocation.id} is no submitted job that declares those secrets")
        needs_pass = job.external or job.min_trust_tier or job.HasField("max_verdict_age")
        key = self._key_for(allocation, request.node, []) if needs_pass else self.recipients.own_key_of(request.node)
        return [await self.escrow.passed_on(allocation, name, sealed, key) for name, sealed in given.items()]

    async def _own(self, allocation_id: str, field: str = "allocation_id") -> Allocation:
        check_name(field, allocation_id)
        allocation = await self.bookings.allocation(allocation_id)
        if allocation is None or not may_see(allocation.job.tenant):
            raise NotFoundError(f"there is no allocation {allocation_id}")
        require_user(allocation.job.user)
        return _active(allocation)

    def _key_for(self, allocation: Allocation, node: str, secrets: list[pb.SealedSecret]) -> pb.SealingKey:
        tier = max([allocation.job.min_trust_tier, *(secret.min_trust_tier for secret in secrets)])
        return self.recipients.key_of(_shard(allocation, node), tier)


def _active(allocation: Allocation) -> Allocation:
    if allocation.state != ALLOCATION_STATE_ACTIVE:
        raise FailedPreconditionError(f"allocation {allocation.id} is not active")
    return allocation


def _shard(allocation: Allocation, node: str) -> Shard:
    for shard in allocation.shards:
        if shard.node == node:
            return shard
    raise NotFoundError(f"allocation {allocation.id} has no shard on node {quoted(node)}")
