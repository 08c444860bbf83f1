"""Attestation on a real database and a manual clock, called through grpcio-testing."""

from rackwise.facts.proofs import bound_nonce, shared_key_proof
from rackwise.runtime.access.callers import ADMIN
from rackwise.runtime.identity.shared_key import read_shared_key
from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.snapshots import snapshot_of
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT, Device
from rackwise.v1.event_pb2 import WATCH_PHASE_CHANGES, WatchPosition
from rackwise.v1.inventory_pb2 import Node, NodeChange, WatchNodesResponse
from rackwise_attestation import service
from rackwise_attestation.settings import AttestationSettings
from tests.clock import ManualClock
from tests.servicer_double import ServicerDouble


def node(name="n1", uuids=("a",), *, driver="580", device_state=DEVICE_STATE_PRESENT, model="Tiny", **fields):
    devices = [
        Device(uuid=uuid, model=model, memory_mib=1, driver_version=driver, state=device_state) for uuid in uuids
    ]
    return Node(name=name, devices=devices, **fields)


class Attestation:
    def __init__(self, state):
        self.state, self.clock = state, ManualClock()
        self._peers = Peers(lambda _: f"unix:{state}/never-called")

    def start(self, **settings):
        settings = AttestationSettings(state=self.state, enforce_timeout_seconds=0.001, **settings)
        self._service = service.build(settings, Surroundings(self.state, self.clock, self._peers))
        self.caller, self.servicer = ADMIN, self._service.servicers[0][1]
        double = ServicerDouble(self._service.servicers, lambda _: self.caller)
        self.call, self.read = double.call, double.read
        self.key = read_shared_key(settings.shared_key_path)
        self.learn(node())
        return self

    async def stop(self):
        for on_stop in self._service.on_stop:
            await on_stop()
        await self._peers.close()
        self._peers = Peers(self._peers.address_of)

    def learn(self, changed):
        """As if from inventory's watch."""
        position = WatchPosition(phase=WATCH_PHASE_CHANGES, store_id="inventory")
        self.servicer.nodes.receive(WatchNodesResponse(position=position, changes=[NodeChange(node=changed)]))

    async def pull(self, *nodes, **offers):
        return list((await self.call(pb.PullChallengesRequest(nodes=nodes or ["n1"], **offers))).challenges)

    def proof(self, challenge, facts=None, key=None):
        facts = facts or node(challenge.node, [challenge.device_uuid])
        evidence = shared_key_proof(key or self.key, challenge.nonce, snapshot_of(facts, facts.devices[0]))
        return pb.Proof(challenge=challenge, evidence=evidence)

    async def submit(self, *proofs):
        return await self.call(pb.SubmitProofsRequest(proofs=proofs))

    async def attest(self, **proving):
        (challenge,) = await self.pull()
        return (await self.submit(self.proof(challenge, **proving))).verdicts[0]

    async def verdicts(self):
        return list((await self.call(pb.ListVerdictsRequest())).verdicts)

    async def is_unjudged(self, proof):
        before = await self.verdicts()
        response = await self.submit(proof)
        return response.unjudged_device_uuids == [proof.challenge.device_uuid] and await self.verdicts() == before

    async def verdict(self, uuid="a"):
        return next((each for each in await self.verdicts() if each.device_uuid == uuid), None)

    async def advance(self, seconds):
        self.clock.advance(seconds)
        self.servicer.book.follow_time()
        await self.servicer.journal.settled()

    def bound_nonce(self, challenge):
        return bound_nonce(challenge.nonce, self.servicer.subjects.by_uuid[challenge.device_uuid].snapshot, b"")
