"""Registers nodes with inventory, again whenever their facts change, and sends their heartbeats."""

import asyncio
import logging
from collections.abc import Mapping
from typing import NoReturn

import grpc

from rackwise.limits import MAX_BATCH_SIZE
from rackwise.repairs import is_open
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, RETRY_SECONDS, Peers
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.pulse import Pulse
from rackwise.status import from_rpc_error
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub
from rackwise_node.agent.agent import Agent

log = logging.getLogger(__name__)

_REGISTRATIONS_AT_ONCE = 64
_PASSING_FAILURES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
_REFUSALS = (grpc.StatusCode.ALREADY_EXISTS, grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.INVALID_ARGUMENT)


class InventoryLink:
    """Registers the nodes with inventory, and sends it their heartbeats."""

    def __init__(self, peers: Peers, agents: Mapping[str, Agent]) -> None:
        self.revision = 0
        """The inventory revision of the newest report."""
        self.progress = Pulse()
        self._address = peers.address_of("inventory")
        self._stub = InventoryServiceStub(peers.channel("inventory"))
        self._agents = agents
        self._interval_seconds = 5.0
        self._unreported: set[str] = set()
        # These send no heartbeats, which would keep alive facts that are no longer true.
        self._refused: set[str] = set()
        self._answered: set[str] = set()
        self._kept: set[str] = set()
        self._is_reporting = self._is_cut_off = False
        self._outage = OutageLog("reach inventory")
        self._refusals: dict[str, OutageLog] = {}

    def report_soon(self, name: str) -> None:
        self._unreported.add(name)
        self.progress.fire()

    async def all_answered(self) -> None:
        await self.progress.until(lambda: len(self._answered) == len(self._agents))

    async def all_reported(self) -> None:
        """Returns once inventory has what the nodes have to say now, or cannot be reached."""
        await self.progress.until(lambda: self._is_cut_off or not (self._unreported or self._is_reporting))

    async def keep_registered(self) -> NoReturn:
        self._unreported.update(self._agents)
        while True:
            await self.progress.until(lambda: self._unreported)
            names = [self._unreported.pop() for _ in range(min(len(self._unreported), _REGISTRATIONS_AT_ONCE))]
            self._is_reporting = True
            self._is_cut_off = not all(await asyncio.gather(*map(self._register, names)))
            self._is_reporting = False
            if self._is_cut_off:
                await asyncio.sleep(RETRY_SECONDS)
            self.progress.fire()

    async def keep_beating(self) -> NoReturn:
        await self.progress.until(lambda: self._answered)
        while True:
            await asyncio.sleep(self._interval_seconds)
            for name in self._refused:
                self.report_soon(name)
            names = list(self._answered - self._refused)
            for start in range(0, len(names), MAX_BATCH_SIZE):
                await self._beat([self._agents[name] for name in names[start : start + MAX_BATCH_SIZE]])

    async def _register(self, name: str) -> bool:
        """Whether inventory answered, even with a refusal."""
        agent = self._agents[name]
        try:
            response = await self._stub.RegisterNode(_registration(agent), timeout=CALL_TIMEOUT_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() in _REFUSALS:
                refusal = from_rpc_error(error, self._address)
                agent.acceptance.refused(refusal.message, name_taken=refusal.reason == "NODE_NAME_TAKEN")
            else:
                agent.acceptance.unanswered()
            if error.code() in _PASSING_FAILURES:
                self._outage.failed(error)
                self._unreported.add(name)
                return False
            self._refusals.setdefault(name, OutageLog(f"register node {name}")).failed(error)
            self._refused.add(name)
        else:
            self._outage.worked()
            self._refused.discard(name)
            if response.rename_pending:
                self.report_soon(name)
            else:
                agent.acceptance.accepted()
            if refusal_log := self._refusals.pop(name, None):
                refusal_log.worked()
            self._interval_seconds = response.heartbeat_interval.ToTimedelta().total_seconds()
            self.revision = max(self.revision, response.node.revision)
            self._note_kept_labels(response.node)
            _follow(agent, response)
        self._answered.add(name)
        return True

    def _note_kept_labels(self, node: pb.Node) -> None:
        if not node.kept_labels:
            self._kept.discard(node.name)
        elif node.name not in self._kept:
            self._kept.add(node.name)
            about = {"node": node.name, "cause": node.kept_labels_reason}
            log.warning("inventory keeps this node in the domains that it was in", extra=about)

    async def _beat(self, agents: list[Agent]) -> None:
        beats = [
            pb.NodeBeat(
                node=agent.machine.name,
                host_id=agent.machine.host_id,
                instance_id=agent.machine.instance_id,
                readings=agent.monitor.readings(),
            )
            for agent in agents
        ]
        try:
            response = await self._stub.Heartbeat(pb.HeartbeatRequest(beats=beats), timeout=CALL_TIMEOUT_SECONDS)
        except grpc.aio.AioRpcError as error:
            self._outage.failed(error)
            return
        self._outage.worked()
        for name in response.unregistered_nodes:
            self.report_soon(name)


def _follow(agent: Agent, response: pb.RegisterNodeResponse) -> None:
    """Takes over what operators and inventory have decided about the node's cards."""
    repair = response.node.repair
    for device in response.node.devices:
        if device.cleared_fault_id:
            agent.monitor.clear_fault(device.uuid, device.cleared_fault_id)
        agent.checks.request(device.uuid, device.wanted_check_id)
        agent.checks.note_turn(device.uuid, device.check_turn)
        # A repaired card stays quarantined in inventory until it has passed its check.
        is_in_repair = agent.repairs.answers_for(device.uuid) or (
            is_open(repair) and device.uuid in repair.device_uuids
        )
        if device.fault_id and not is_in_repair and (card := agent.monitor.cards.get(device.uuid)):
            agent.monitor.quarantine(card, device.health_reason, device.fault_id)
    agent.repairs.note_stored(response.node)
    if response.repair_enforced:
        agent.repairs.permit(repair)


def _registration(agent: Agent) -> pb.RegisterNodeRequest:
    """The report, with what inventory needs to admit the node and to settle its host's draw."""
    machine, node = agent.machine, agent.report()
    node.instance_id, node.processors = machine.instance_id, machine.processors
    node.idle_watts_basis = pb.HOST_DRAW_BASIS_ESTIMATED if machine.needs_estimate else pb.HOST_DRAW_BASIS_GIVEN
    return pb.RegisterNodeRequest(node=node, force=machine.forces_domains)
