"""Pulls the nodes' challenges, and answers them with the shared key."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

import grpc

from rackwise.facts.proofs import shared_key_proof
from rackwise.runtime.outage import OutageLog
from rackwise.runtime.peers import CALL_TIMEOUT_SECONDS, Peers
from rackwise.runtime.pulse import Pulse
from rackwise.runtime.shared_key import read_shared_key
from rackwise.runtime.snapshots import snapshot_of
from rackwise.runtime.startup import StartupError
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.attestation_pb2_grpc import AttestationServiceStub
from rackwise_node.agent import Agent
from rackwise_node.uplink.inventory import InventoryLink

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class AttestationLink:
    def __init__(self, peers: Peers, agents: Mapping[str, Agent], inventory: InventoryLink, key_path: Path) -> None:
        self._stub = AttestationServiceStub(peers.channel("attestation"))
        self._agents = {name: agent for name, agent in agents.items() if agent.machine.attestation != "none"}
        self._inventory = inventory
        self._key_path = key_path
        self._outage = OutageLog("attest devices, so they take no external jobs")
        self._tried = False
        self._pulse = Pulse()

    async def first_round_done(self) -> None:
        await self._pulse.until(lambda: self._tried)

    async def keep_answering(self, poll_seconds: float) -> NoReturn:
        await self._inventory.all_answered()
        while True:
            await self._answer_and_wait(poll_seconds)

    async def _answer_and_wait(self, poll_seconds: float) -> None:
        revision = self._inventory.revision
        try:
            await self._answer_all(revision)
        except (grpc.aio.AioRpcError, StartupError) as error:
            self._outage.failed(error)
            poll_seconds = min(poll_seconds, _RETRY_SECONDS)
        else:
            self._outage.worked()
        self._tried = True
        self._pulse.fire()
        await self._inventory.progress.until(lambda: self._inventory.revision != revision, poll_seconds)

    async def _answer_all(self, revision: int) -> None:
        if not any(agent.monitor.cards for agent in self._agents.values()):
            return
        # Read each time, so that the key can be put in place, or changed, without a restart.
        key = read_shared_key(self._key_path)
        pull = pb.PullChallengesRequest(nodes=self._agents, inventory_revision=revision)
        answered: set[str] = set()
        while True:
            challenges = (await self._stub.PullChallenges(pull, timeout=CALL_TIMEOUT_SECONDS)).challenges
            proofs = self._prove([each for each in challenges if each.device_uuid not in answered], key)
            if not proofs:
                return
            answered.update(proof.challenge.device_uuid for proof in proofs)
            response = await self._stub.SubmitProofs(
                pb.SubmitProofsRequest(proofs=proofs), timeout=CALL_TIMEOUT_SECONDS
            )
            for verdict in response.verdicts:
                if verdict.verdict != pb.VERDICT_PASSED and not verdict.simulated:
                    log.warning(
                        "a device failed attestation", extra={"device": verdict.device_uuid, "cause": verdict.reason}
                    )

    def _prove(self, challenges: list[pb.Challenge], key: bytes) -> list[pb.Proof]:
        reports = {name: self._agents[name].report() for name in {each.node for each in challenges}}
        proofs = []
        for challenge in challenges:
            report = reports[challenge.node]
            failing = self._agents[challenge.node].machine.attestation == "fail"
            for device in report.devices:
                if device.uuid == challenge.device_uuid:
                    evidence = shared_key_proof(
                        b"wrong" if failing else key, challenge.nonce, snapshot_of(report, device)
                    )
                    proofs.append(pb.Proof(challenge=challenge, evidence=evidence))
        return proofs
