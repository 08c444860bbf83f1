"""Which certificates speak for each node and service: joining again replaces one, and revoking bars its holder."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NoReturn

import grpc

from rackwise.errors import FailedPreconditionError
from rackwise.runtime.messages import copy_of
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, Peers
from rackwise.runtime.store.collection import Collection
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1.inventory_pb2 import NODE_STATE_READY, GetNodeRequest, Node
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub
from rackwise_attestation.credentials import terms
from rackwise_attestation.credentials.issuer import Issuer

_LOOK_SECONDS = 0.5
_JOIN_WAIT_SECONDS = 2.0


def _holders(credential: pb.Credential) -> list[str]:
    """Each node and service that it speaks for."""
    return [*(f"node:{name}" for name in credential.nodes), *(f"service:{name}" for name in credential.services)]


class Members:
    def __init__(self, issuer: Issuer, barred: Collection[pb.Credential]) -> None:
        self.peers: Peers | None = None
        self._issuer, self._barred = issuer, barred
        self._certificates: dict[str, set[str]] = {}
        self._replacing: set[str] = set()
        issuer.credentials.observe(self._index)

    def certificates_of(self, member: pb.Credential) -> set[str]:
        return {key for holder in _holders(member) for key in self._certificates.get(holder, ())}

    def barred_among(self, member: pb.Credential) -> list[str]:
        return [holder for holder in _holders(member) if holder in self._barred.latest]

    def require_not_barred(self, member: pb.Credential) -> None:
        for holder in self.barred_among(member):
            kind, _, name = holder.partition(":")
            raise FailedPreconditionError(
                f"{kind} {name} was revoked; `rackwise identity join-token {'--service ' * (kind != 'node')}{name}` "
                "lets it back in",
                reason="MEMBER_REVOKED",
            )

    def bar(self, revoked: Iterable[pb.Credential]) -> None:
        """Bars those that are left with no certificate, and ends the join tokens that would give them another."""
        journal, credentials = self._issuer.journal, self._issuer.credentials.latest
        certificates = (each for each in revoked if each.kind == pb.CREDENTIAL_KIND_CERTIFICATE)
        holders = {holder for each in certificates for holder in _holders(each)} - self._certificates.keys()
        for holder in sorted(holders - self._barred.latest.keys()):
            journal.put(self._barred, pb.Credential(holder=holder), "member.barred")
        invitations = (each for each in credentials.values() if each.kind == pb.CREDENTIAL_KIND_JOIN_TOKEN)
        self._issuer.revoke([each for each in invitations if not holders.isdisjoint(_holders(each))])

    def unbar(self, member: pb.Credential) -> None:
        for holder in self.barred_among(member):
            self._issuer.journal.put(self._barred, self._barred.latest[holder], "member.unbarred", removed=True)

    def note_join(self, joined_id: str, earlier_ids: Iterable[str]) -> None:
        """A service has a certificate for each of its processes, so only a node's are replaced."""
        joined = copy_of(self._issuer.credentials.latest[joined_id])
        joined.replaced_ids[:] = sorted(earlier_ids)
        if joined.role == pb.ROLE_NODE and joined.replaced_ids:
            self._issuer.journal.put(self._issuer.credentials, joined, "certificate.replacing")

    async def replace_if_idle(self, joined_id: str) -> None:
        """While a live host has the name, its certificate stays, or a second host could knock it out by joining."""
        if joined_id in self._replacing:
            try:
                node = await self._node_of(joined_id, _JOIN_WAIT_SECONDS)
            except grpc.aio.AioRpcError as error:
                if error.code() != grpc.StatusCode.NOT_FOUND:
                    return
                node = Node()
            if node.state != NODE_STATE_READY:
                self._replace(joined_id)

    async def keep_replacing(self) -> NoReturn:
        """Ends a node's earlier certificates once inventory has accepted it under its new one."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            for joined_id in list(self._replacing):
                try:
                    accepted = joined_id in self._replacing and (await self._node_of(joined_id)).credential_id
                except grpc.aio.AioRpcError:
                    continue
                if accepted == joined_id and self._issuer.journal.can_commit():
                    self._replace(joined_id)

    async def _node_of(self, joined_id: str, timeout_seconds: float = CALL_TIMEOUT_SECONDS) -> Node:
        """Only a simulation has several nodes, which come and go together."""
        assert self.peers is not None
        joined = self._issuer.credentials.latest[joined_id]
        request = GetNodeRequest(node=max(joined.nodes, key=lambda name: len(self._certificates[f"node:{name}"])))
        response = await InventoryServiceStub(self.peers.channel("inventory")).GetNode(request, timeout=timeout_seconds)
        return response.node

    def _replace(self, joined_id: str) -> None:
        journal, credentials = self._issuer.journal, self._issuer.credentials
        if joined_id not in self._replacing:
            return
        joined = copy_of(credentials.latest[joined_id])
        for earlier in filter(None, map(credentials.latest.get, joined.replaced_ids)):
            if left := set(earlier.nodes) - set(joined.nodes):
                journal.put(credentials, _for_nodes(earlier, sorted(left)), "certificate.narrowed")
            else:
                journal.put(credentials, earlier, "certificate.replaced", removed=True)
        joined.ClearField("replaced_ids")
        journal.put(credentials, joined, "certificate.accepted")

    def _index(self, before: pb.Credential | None, after: pb.Credential | None) -> None:
        if before is not None and before.kind == pb.CREDENTIAL_KIND_CERTIFICATE:
            self._replacing.discard(before.id)
            for holder in _holders(before):
                self._certificates[holder].remove(before.id)
                if not self._certificates[holder]:
                    del self._certificates[holder]
        if after is not None and after.kind == pb.CREDENTIAL_KIND_CERTIFICATE:
            self._replacing.update([after.id] * bool(after.replaced_ids))
            for holder in _holders(after):
                self._certificates.setdefault(holder, set()).add(after.id)


def _for_nodes(certificate: pb.Credential, nodes: Sequence[str]) -> pb.Credential:
    narrowed = copy_of(certificate)
    narrowed.nodes[:], narrowed.holder = nodes, terms.member(nodes, []).holder
    return narrowed
