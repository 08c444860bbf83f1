"""Who is calling on a node's Unix socket.

A node is trusted with no copy of the credentials. It shows each caller's token to the scheduler, and asks whose it is.
"""

import asyncio
import hmac
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import grpc

from rackwise._sdk.credentials import read_token_file
from rackwise.errors import InvalidArgumentError, RackwiseError, UnauthenticatedError, UnavailableError
from rackwise.facts import tokens
from rackwise.private_files import replace_file
from rackwise.runtime.access.callers import Caller
from rackwise.runtime.identity.authenticators import Context, has_expired, no_credential
from rackwise.runtime.identity.roles import PERMISSIONS, caller_of
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, Peers
from rackwise.runtime.startup import StartupError
from rackwise.runtime.timing.clock import Clock
from rackwise.status import from_rpc_error
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1.credential_pb2_grpc import CallerServiceStub

RECHECK_SECONDS = 2.0
_FORGET_SECONDS = 60.0


@dataclass(slots=True)
class _Session:
    token: str
    used_at: float
    streaming: bool = False
    revoked: bool = False


class SocketCallers:
    def __init__(self, owner_token_path: Path, node: str, peers: Peers, clock: Clock) -> None:
        """Whoever can read `owner_token_path` could replace the service, so it is an admin here, in an outage too."""
        self._owner_hash = tokens.token_hash(_owner_token(owner_token_path))
        self._owner = Caller(f"host:{node}", PERMISSIONS[pb.ROLE_ADMIN])
        self._stub = CallerServiceStub(peers.channel("scheduler"))
        self._peers = peers
        self._clock = clock
        self._sessions: dict[str, _Session] = {}

    async def identify(self, method: str, metadata: Mapping[str, Any], context: Context) -> Caller:
        if not (token := tokens.token_in(metadata.get("authorization", ""))):
            raise no_credential(method)
        if hmac.compare_digest(tokens.token_hash(token), self._owner_hash):
            return self._owner
        caller = await self._ask(token)
        self._sessions.setdefault(caller.credential_id, _Session(token, 0)).used_at = self._clock.monotonic()
        return caller

    def is_current(self, caller: Caller) -> bool:
        if session := self._sessions.get(caller.credential_id):
            session.streaming, session.used_at = True, self._clock.monotonic()
            # A sign-in's end moves, so only the scheduler can say that it has come.
            return not session.revoked and (caller.signed_in or not has_expired(caller, self._clock))
        return caller is self._owner

    async def keep_rechecking(self) -> NoReturn:
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            await self.recheck()

    async def recheck(self) -> None:
        """Only a refusal ends a stream. An outage of the control plane does not."""
        for credential_id, session in list(self._sessions.items()):
            if session.streaming and not session.revoked:
                session.streaming = False
                try:
                    await self._ask(session.token)
                except UnauthenticatedError as refusal:
                    session.revoked = refusal.reason != "TOKEN_EXPIRED"
                except RackwiseError:
                    return
            elif self._clock.monotonic() - session.used_at > _FORGET_SECONDS:
                del self._sessions[credential_id]

    async def _ask(self, token: str) -> Caller:
        try:
            metadata = (tokens.bearer(tokens.read_token(token, "the token")),)
            response = await self._stub.WhoAmI(pb.WhoAmIRequest(), timeout=CALL_TIMEOUT_SECONDS, metadata=metadata)
        except InvalidArgumentError as error:
            raise UnauthenticatedError(error.message, reason="BAD_CREDENTIAL") from None
        except grpc.aio.AioRpcError as raised:
            refusal = from_rpc_error(raised, self._peers.address_of("scheduler"))
            if refusal.reason in ("BAD_CREDENTIAL", "TOKEN_EXPIRED", "ROLE_FORBIDS"):
                raise refusal from None
            raise UnavailableError(
                f"the node cannot check your token: {refusal.message}", reason="STALE_VIEW"
            ) from None
        return caller_of(response.credential)


def _owner_token(path: Path) -> str:
    with suppress(InvalidArgumentError):
        return read_token_file(path)
    token = tokens.new_token()
    try:
        replace_file(path, f"{token}\n".encode())
    except OSError as error:
        raise StartupError(f"cannot write {path}: {error.strerror}") from None
    return token
