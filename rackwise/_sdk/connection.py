"""What both clients share: their settings, and how a call finds its channel and its token."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc
from google.protobuf.message import Message

from rackwise._sdk import allocation_calls
from rackwise._sdk.credentials import Credentials, find_credentials, find_node_token, find_sources
from rackwise._sdk.retries import Retries
from rackwise._sdk.routing import Choice, call_metadata, resolve_addresses, route_of
from rackwise._sdk.shapes import Call, Seconds
from rackwise._sdk.token_signer import TokenSigner
from rackwise.addresses import CHANNEL_OPTIONS, FAILOVER_CHANNEL_OPTIONS, is_loopback
from rackwise.errors import PermissionDeniedError, RackwiseError, invalid_field
from rackwise.facts.sign_in_keys import is_sign_in_key
from rackwise.facts.tokens import bearer
from rackwise.status import from_rpc_error
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.job_pb2 import Job


class Connection:
    _grpc: ModuleType

    def __init__(
        self,
        server: str | None = None,
        *,
        context: str | None = None,
        inventory: str | None = None,
        facility: str | None = None,
        attestation: str | None = None,
        socket: str | None = None,
        token: str | None = None,
        ca_file: str | Path | None = None,
        state: str | Path | None = None,
        insecure: bool = False,
        timeout_seconds: float = 30.0,
        retry_seconds: float = 10.0,
    ) -> None:
        """`server` is the address of `rackwise up`, or of the scheduler where the services run apart.
        A service with standbys is given all its addresses, joined by commas, and calls find the leader.

        `socket` is the path of this host's node service. `token` says who calls, and `ca_file` holds the authority of
        the server's certificate. Each one left out comes from its RACKWISE_* variable, or else from
        the current context or the `state` folder of a server on this host. `insecure` uses neither.
        `context` names a saved one to use in place of the variables, and "" uses none.

        A try may take `timeout_seconds`, and a call that finds the server unavailable is tried for `retry_seconds`.
        Unless that is 0, it is tried for at least 15 seconds while none of a service's several addresses leads.
        """
        own = {"inventory": inventory, "facility": facility, "attestation": attestation, "node": socket}
        sources = find_sources((context or "") if insecure else context, server, state)
        self.credentials = Credentials() if insecure else find_credentials(token, ca_file, state, sources)
        self.addresses = resolve_addresses(server, own, state, sources)
        self._choices = {addresses: Choice(addresses) for addresses in self.addresses.values()}
        self._state = state
        self._timeout_seconds = timeout_seconds
        self._retry_seconds = retry_seconds
        self._channels: dict[tuple[str, bool], Any] = {}
        self._without_tls: set[str] = set()
        self._signer = TokenSigner(self.credentials.token)

    def bearer_token(self) -> str:
        """What another tool can call with. That of a sign-in lasts for nine minutes or more, and not its whole life."""
        return self._sendable(self.credentials.token)

    def _sendable(self, token: str) -> str:
        """A sign-in's key never leaves this process."""
        return self._signer.token() if is_sign_in_key(token) else token

    def _choice(self, request: Message) -> Choice:
        return self._choices[self.addresses[route_of(request).owner]]

    def _retries(self, request: Message, retry_seconds: float | None = None) -> Retries:
        choice = self._choice(request)
        # The node calls the scheduler for its callers, and passes on that it found no leader.
        behind = self._choices[self.addresses["scheduler"]] if route_of(request).owner == "node" else choice
        seconds = self._retry_seconds if retry_seconds is None else retry_seconds
        return Retries(seconds, len(choice.addresses), has_standbys=len(behind.addresses) > 1)

    def _start(
        self,
        request: Message,
        address: str,
        shape: str,
        timeout_seconds: float | None = None,
        *,
        streamed: object = None,
    ) -> Any:
        """`streamed` is an iterator of requests to send, of which `request` then only gives the kind."""
        route, token = route_of(request), self.credentials.token
        tls = self._uses_tls(address)
        if address.startswith("unix:"):
            token = self._socket_token(Path(address.removeprefix("unix:")))
        elif not tls:
            token = ""
        send = getattr(self._channel(address, tls), shape)(
            route.path, type(request).SerializeToString, route.response.FromString
        )
        metadata = (*call_metadata(), bearer(self._sendable(token))) if token else call_metadata()
        return send(streamed or request, timeout=timeout_seconds, metadata=metadata)

    def _error(self, request: Message, address: str, raised: grpc.RpcError) -> RackwiseError:
        error = from_rpc_error(raised, address)
        self._choice(request).failed(address, error)
        if self._uses_tls(address):
            self._signer.learn_from(error)
        if error.reason == "SERVER_WITHOUT_TLS" and is_loopback(address) and not self.credentials.given:
            # The credentials are left over from another server, and this one runs with --insecure.
            self._without_tls.add(address)
            error.reason = "TRY_WITHOUT_TLS"
        elif error.reason == "NO_SERVER":
            self._without_tls.discard(address)
        return error

    def _uses_tls(self, address: str) -> bool:
        has_credentials = bool(self.credentials.token or self.credentials.ca_pem)
        return has_credentials and not address.startswith("unix:") and address not in self._without_tls

    def _socket_token(self, socket: Path) -> str:
        token = self.credentials.token if self.credentials.given else ""
        token = token or find_node_token(self._state) or self.credentials.token
        try:
            # Anyone could have made a socket of that name in a folder such as /tmp.
            foreign = socket.stat().st_uid not in (0, os.getuid()) and socket.parent.stat().st_mode & stat.S_IWOTH
        except OSError:
            return ""
        if token and foreign:
            raise PermissionDeniedError(
                f"{socket} is another user's, in a folder that anyone can write, so it is not sent your token"
            )
        return token

    def _channel(self, address: str, tls: bool) -> Any:
        if (address, tls) in self._channels:
            return self._channels[address, tls]
        has_standbys = any(address in each.addresses and len(each.addresses) > 1 for each in self._choices.values())
        options = FAILOVER_CHANNEL_OPTIONS if has_standbys else CHANNEL_OPTIONS
        if tls:
            trust = grpc.ssl_channel_credentials(self.credentials.ca_pem.encode() or None)
            channel = self._grpc.secure_channel(address, trust, options)
        else:
            channel = self._grpc.insecure_channel(address, options)
        return self._channels.setdefault((address, tls), channel)


def allocating(
    job: Job, allowed_nodes: Iterable[str], request_id: str, timeout: Seconds | None, *, wait: bool
) -> Call[Allocation]:
    if wait:
        return allocation_calls.enqueue(job, allowed_nodes=allowed_nodes, request_id=request_id, timeout=timeout)
    if timeout is not None:
        raise invalid_field("timeout", "limits the time in the queue, so it needs wait")
    return allocation_calls.allocate(job, allowed_nodes=allowed_nodes, request_id=request_id)
