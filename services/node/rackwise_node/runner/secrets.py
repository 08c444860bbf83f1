"""Opens the secrets that a job's owner sealed to this node. They are kept nowhere but in the workload's environment."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import grpc

from rackwise.errors import FailedPreconditionError, UnavailableError
from rackwise.facts.job_secrets import VARIABLE_PREFIX, context_of, declared
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, RETRY_SECONDS, Peers
from rackwise.runtime.startup import StartupError
from rackwise.sealing import Opener, PrivateKey, SealError, key_files
from rackwise.status import from_rpc_error
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.secret_pb2 import FetchSecretsRequest, SealedSecret
from rackwise.v1.secret_pb2_grpc import SecretServiceStub

KEY_FILE = "sealing.key"
WAIT_SECONDS = 30.0

Fetch = Callable[[FetchSecretsRequest], Awaitable[Sequence[SealedSecret]]]


def own_sealing_key(state: Path) -> PrivateKey:
    path = state / KEY_FILE
    try:
        if not path.exists():
            key_files.write_private_key(path, PrivateKey.generate())
        return key_files.read_private_key(path)
    except SealError as error:
        raise StartupError(f"{error.message}. If the file is removed, this node makes a new key") from None


def fetch_through(peers: Peers) -> Fetch:
    stub = SecretServiceStub(peers.channel("attestation"))

    async def fetch(request: FetchSecretsRequest) -> Sequence[SealedSecret]:
        try:
            return list((await stub.FetchSecrets(request, timeout=CALL_TIMEOUT_SECONDS)).secrets)
        except grpc.aio.AioRpcError as error:
            raise from_rpc_error(error, peers.address_of("attestation")) from None

    return fetch


@dataclass(frozen=True, slots=True)
class JobSecrets:
    """Fetches a job's sealed secrets, and opens them with this node's key."""

    key: Opener
    fetch: Fetch
    wait_seconds: float = WAIT_SECONDS

    async def variables(self, assigned: AssignedShard, escrowed: Mapping[str, bytes] | None = None) -> dict[str, str]:
        """For the workload's environment. A job that declares no secrets causes no call."""
        if not (names := declared(assigned.job.annotations)):
            return {}
        request = FetchSecretsRequest(
            allocation_id=assigned.allocation_id, node=assigned.shard.node, escrowed_secrets=escrowed
        )
        sealed = await self._wait_for(request, names)
        return {VARIABLE_PREFIX + name: self._open(request, name, sealed[name]) for name in names}

    async def _wait_for(self, request: FetchSecretsRequest, names: Sequence[str]) -> dict[str, bytes]:
        """An owner can seal only after the grant, and the workload may be started at the same time."""
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + self.wait_seconds
        while True:
            is_last = loop.time() >= give_up_at
            try:
                sealed = {secret.name: secret.sealed for secret in await self.fetch(request)}
            except UnavailableError:
                if is_last:
                    raise
            else:
                if not (missing := [name for name in names if name not in sealed]):
                    return sealed
                if is_last:
                    raise FailedPreconditionError(
                        f"the job declares the secret {', '.join(missing)}, which was not handed over within "
                        f"{self.wait_seconds:g} s; see `rackwise attest secret`",
                        reason="SECRET_MISSING",
                    )
            await asyncio.sleep(RETRY_SECONDS)

    def _open(self, request: FetchSecretsRequest, name: str, sealed: bytes) -> str:
        try:
            text = self.key.open(sealed, context_of(request.allocation_id, request.node, name)).decode()
        except SealError as error:
            raise FailedPreconditionError(f"the secret {name} cannot be opened: {error.message}") from None
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise FailedPreconditionError(f"the secret {name} is not text, so no variable can hold it")
        return text


async def _fetch_nothing(_request: FetchSecretsRequest) -> Sequence[SealedSecret]:
    return ()


NO_SECRETS = JobSecrets(PrivateKey.generate(), _fetch_nothing, wait_seconds=0)
"""For a node that is not linked to attestation."""
