"""Pulls the nodes' challenges, and answers each with the kind of proof that it asks for."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

import grpc

from rackwise.facts.proofs import Snapshot, bound_nonce, key_digest, shared_key_proof
from rackwise.runtime.identity.shared_key import read_shared_key
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, Peers
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.startup import StartupError
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.timing.pulse import Pulse
from rackwise.sealing import RecipientKey
from rackwise.snapshots import snapshot_of
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.attestation_pb2_grpc import AttestationServiceStub
from rackwise_node.agent.agent import Agent
from rackwise_node.proofs.hardware import HardwareProver
from rackwise_node.proofs.work_round import WorkProver
from rackwise_node.proofs.worker_process import cupy_worker
from rackwise_node.settings import NodeSettings
from rackwise_node.uplink.inventory import InventoryLink

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_NODES_A_PULL = 100
_JUDGING_SECONDS = 60.0  # The service may have to fetch references, and then ask about revocation.


class AttestationLink:
    """Fetches the attestation service's challenges, and answers them."""

    def __init__(
        self,
        peers: Peers,
        agents: Mapping[str, Agent],
        inventory: InventoryLink,
        settings: NodeSettings,
        sealing_key: RecipientKey,
        clock: Clock,
    ) -> None:
        self._stub = AttestationServiceStub(peers.channel("attestation"))
        self._agents = {name: agent for name, agent in agents.items() if agent.machine.attestation != "none"}
        self._inventory, self._settings = inventory, settings
        self._sealing_key, self._key_digest = sealing_key.to_bytes(), key_digest(sealing_key.to_bytes())
        real = {name: agent for name, agent in self._agents.items() if not agent.machine.simulated}
        sets_ready = settings.set_gpus_ready and not settings.observe_only
        self._hardware = {name: HardwareProver(agent.monitor, sets_ready=sets_ready) for name, agent in real.items()}
        command = cupy_worker() if real and settings.allow_gpu_proof and not settings.observe_only else None
        self._work = {
            name: WorkProver(agent, self._stub, self._submit, command, clock) for name, agent in real.items() if command
        }
        self._in_round: set[str] = set()
        self._outage = OutageLog("attest devices for external jobs")
        self._tried = self._nudged = self._was_asked = False
        self._pulse = Pulse()

    async def first_round_done(self) -> None:
        await self._pulse.until(lambda: self._tried)

    async def keep_answering(self) -> NoReturn:
        await self._inventory.all_answered()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_listening())
            while True:
                await self._answer_and_wait(group)

    async def _keep_listening(self) -> NoReturn:
        while True:
            stream = self._stub.WatchChallenges(pb.WatchChallengesRequest(nodes=self._agents))
            try:
                with suppress(grpc.aio.AioRpcError):  # Polling goes on, and reports an outage.
                    is_first = True  # That one comes unasked, and each later one for a renewal that someone wants.
                    async for _ in stream:
                        self._was_asked, is_first = self._was_asked or not is_first, False
                        self._nudge()
            finally:
                stream.cancel()
            await asyncio.sleep(_RETRY_SECONDS)

    def _nudge(self) -> None:
        self._nudged = True
        self._inventory.progress.fire()

    async def _answer_and_wait(self, group: asyncio.TaskGroup) -> None:
        revision, poll_seconds = self._inventory.revision, self._settings.challenge_poll_seconds
        self._nudged = False
        try:
            await self._answer_all(revision, group)
        except (grpc.aio.AioRpcError, StartupError) as error:
            if not (isinstance(error, StartupError) and self._does_without_key()):
                self._outage.failed(error)
            poll_seconds = min(poll_seconds, _RETRY_SECONDS)
        else:
            self._outage.worked()
        self._tried = True
        self._pulse.fire()
        await self._inventory.progress.until(lambda: self._nudged or self._inventory.revision != revision, poll_seconds)

    async def _answer_all(self, revision: int, group: asyncio.TaskGroup) -> None:
        if not any(agent.monitor.cards for agent in self._agents.values()):
            return
        pull = await self._offers(revision)
        key = self._shared_key(is_needed=not (self._work or pull.confidential_device_uuids))
        pull.without_shared_key, nodes = not key, list(pull.nodes)
        # Each pull is judged from its first node on, so a large simulated fleet goes in parts.
        for start in range(0, len(nodes), _NODES_A_PULL):
            pull.nodes[:] = nodes[start : start + _NODES_A_PULL]
            await self._answer_pulled(pull, key, group)

    async def _answer_pulled(self, pull: pb.PullChallengesRequest, key: bytes, group: asyncio.TaskGroup) -> None:
        answered: set[tuple[str, int]] = set()
        while True:
            pulled = (await self._stub.PullChallenges(pull, timeout=CALL_TIMEOUT_SECONDS)).challenges
            snapshots = self._snapshots({each.node for each in pulled})
            challenges = [
                each
                for each in pulled
                if each.device_uuid in snapshots and (each.device_uuid, each.attestor) not in answered
            ]
            if not challenges:
                return
            answered.update((each.device_uuid, each.attestor) for each in challenges)
            if work := [each for each in challenges if each.attestor == pb.ATTESTOR_PROOF_OF_GPU]:
                self._in_round.add(work[0].node)
                group.create_task(self._do_round(work, snapshots))
            pull.ClearField("idle_device_uuids")  # Offering them again would replace the round's nonces.
            proofs = await asyncio.gather(*(self._prove(each, snapshots[each.device_uuid], key) for each in challenges))
            if any(proofs):
                await self._submit(list(filter(None, proofs)))

    async def _offers(self, revision: int) -> pb.PullChallengesRequest:
        confidential = [uuid for prover in self._hardware.values() for uuid in await prover.offered()]
        idle = [uuid for node, prover in self._work.items() if node not in self._in_round for uuid in prover.offered()]
        return pb.PullChallengesRequest(
            nodes=self._agents,
            inventory_revision=revision,
            sealing_key=self._sealing_key,
            confidential_device_uuids=confidential,
            idle_device_uuids=[uuid for uuid in idle if uuid not in confidential],
        )

    def _shared_key(self, *, is_needed: bool) -> bytes:
        """Read each time, so that the key can be put in place, or changed, without a restart."""
        path = self._settings.shared_key_path
        return read_shared_key(path) if is_needed or path.exists() else b""

    def _does_without_key(self) -> bool:
        """Most fleets attest nothing, so a key that nobody has put in place, named or asked for is not missed."""
        return not (self._was_asked or self._settings.shared_key_file or self._settings.shared_key_path.exists())

    def _snapshots(self, nodes: set[str]) -> dict[str, Snapshot]:
        reports = [self._agents[node].report() for node in nodes]
        return {device.uuid: snapshot_of(report, device) for report in reports for device in report.devices}

    async def _prove(self, challenge: pb.Challenge, snapshot: Snapshot, key: bytes) -> pb.Proof | None:
        if challenge.attestor == pb.ATTESTOR_NVIDIA_CC:
            nonce = bound_nonce(challenge.nonce, snapshot, self._key_digest)
            return await self._hardware[challenge.node].prove(challenge, nonce)
        if challenge.attestor == pb.ATTESTOR_SHARED_KEY:
            key = b"wrong" if self._agents[challenge.node].machine.attestation == "fail" else key
            return pb.Proof(
                challenge=challenge, evidence=shared_key_proof(key, challenge.nonce, snapshot, self._key_digest)
            )
        return None

    async def _do_round(self, challenges: Sequence[pb.Challenge], snapshots: Mapping[str, Snapshot]) -> None:
        node = challenges[0].node
        nonces = {
            each.device_uuid: bound_nonce(each.nonce, snapshots[each.device_uuid], self._key_digest)
            for each in challenges
        }
        try:
            await self._work[node].prove(challenges, nonces)
        except grpc.aio.AioRpcError as error:
            self._outage.failed(error)
        finally:
            self._in_round.discard(node)

    async def _submit(self, proofs: Sequence[pb.Proof]) -> None:
        response = await self._stub.SubmitProofs(pb.SubmitProofsRequest(proofs=proofs), timeout=_JUDGING_SECONDS)
        for verdict in response.verdicts:
            if verdict.verdict != pb.VERDICT_PASSED and not verdict.simulated:
                log.warning("a device is not attested", extra={"device": verdict.device_uuid, "cause": verdict.reason})
        for prover in self._hardware.values():
            await prover.hear(response.verdicts)
