"""The scheduler's mirrors of inventory, facility and attestation, and how they feed the fleet."""

from typing import NoReturn

from rackwise.errors import UnavailableError
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, Peers
from rackwise.runtime.store.database import Database
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.watch.mirror import Mirror
from rackwise.runtime.watch.node_mirror import NodeMirror
from rackwise.v1.allocation_pb2 import DecisionBasis
from rackwise.v1.attestation_pb2 import AcknowledgeVerdictsRequest, DeviceVerdict, WatchVerdictsRequest
from rackwise.v1.attestation_pb2_grpc import AttestationServiceStub
from rackwise.v1.facility_pb2 import AcknowledgeFacilityRequest
from rackwise.v1.inventory_pb2 import AcknowledgeNodesRequest, Node
from rackwise_scheduler.planner import Updates
from rackwise_scheduler.state.building import Building
from rackwise_scheduler.state.freshness import Freshness
from rackwise_scheduler.state.node_facts import node_facts
from rackwise_scheduler.state.trust import Trust

_NODES_FIRST_SECONDS = 5.0


class Views:
    """What the scheduler has heard from the other three services, and how fresh each is."""

    def __init__(self, planner: Updates, peers: Peers, clock: Clock, stale_seconds: float, store: Database) -> None:
        attestation = AttestationServiceStub(peers.channel("attestation"))
        self._planner = planner
        self.nodes = NodeMirror(peers)
        self.building = Building(peers.channel("facility"), planner, clock)
        self.verdicts: Mirror[DeviceVerdict] = Mirror(
            "attestation",
            lambda start: attestation.WatchVerdicts(WatchVerdictsRequest(start=start)),
            lambda change: change.verdict,
            lambda verdict: verdict.device_uuid,
            fills_in_parts=True,
        )
        self.inventory, self.facility, self.attestation = self.all = [
            Freshness(
                mirror,
                lambda applied, call=call, request=request: call(  # type: ignore[misc]
                    request(acknowledgement=applied), timeout=CALL_TIMEOUT_SECONDS
                ),
                clock,
                stale_seconds,
                store,
            )
            for mirror, call, request in (
                (self.nodes, self.nodes.inventory.AcknowledgeNodes, AcknowledgeNodesRequest),
                (self.building, self.building.facility.AcknowledgeFacility, AcknowledgeFacilityRequest),
                (self.verdicts, attestation.AcknowledgeVerdicts, AcknowledgeVerdictsRequest),
            )
        ]
        self.trust = Trust(planner, self.nodes.items, self.verdicts.items)
        self.nodes.observe(self._apply_node)
        self.nodes.observe(self.trust.apply_node)
        self.verdicts.observe(self.trust.apply_verdict)

    async def follow_verdicts(self) -> NoReturn:
        """They are judged against the nodes' facts, and most grants need only those, so those come first."""
        await self.nodes.advanced.until(lambda: self.nodes.store_id, _NODES_FIRST_SECONDS)
        await self.verdicts.follow()

    def basis(self) -> DecisionBasis:
        return DecisionBasis(
            inventory_revision=self.nodes.revision,
            facility_revision=self.building.revision,
            attestation_revision=self.verdicts.revision,
        )

    def _apply_node(self, before: Node | None, after: Node | None) -> None:
        if after is not None:
            self._planner.set_node(node_facts(after))
        elif before is not None:
            self._planner.remove_node(before.name)


def require_fresh(view: Freshness) -> None:
    if view.is_stale():
        service = view.mirror.service
        raise UnavailableError(
            f"the scheduler's view of {service} is stale, and this call depends on it: is {service} running?",
            reason="STALE_VIEW",
            metadata={"service": service},
        )
