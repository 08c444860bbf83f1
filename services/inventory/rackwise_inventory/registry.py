"""The one place where inventory's nodes and devices change."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from sys import intern

from rackwise import limits
from rackwise.conflicts import changed_meanwhile
from rackwise.errors import FailedPreconditionError, NotFoundError, invalid_field, missing
from rackwise.facts.domains import check_location, domains_of
from rackwise.facts.names import check_count, check_labels, check_name, nearest
from rackwise.runtime.messages import copy_of
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.timing.clock import Clock, timestamp
from rackwise.v1.device_pb2 import DEVICE_STATE_MISSING, DEVICE_STATE_PRESENT, DEVICE_STATE_RETIRED, Device
from rackwise.v1.inventory_pb2 import (
    NODE_STATE_READY,
    NODE_STATE_RETIRED,
    NODE_STATE_SILENT,
    LabelNodeRequest,
    Node,
    NodeState,
)
from rackwise_inventory import joining, reports
from rackwise_inventory.moves import Move, MoveCheck, Restrictions, miscased_level
from rackwise_inventory.occupancy import Occupancy
from rackwise_inventory.repair_limit import RepairLimit


def find_node(nodes: Mapping[str, Node], name: str) -> Node:
    check_name("node", name)
    if name not in nodes:
        if renamed := next((node for node in nodes.values() if name in node.former_names), None):
            raise NotFoundError(f"node {name} is now named {renamed.name}")
        raise missing("node", f"there is no node {name}{nearest(name, nodes)}")
    return nodes[name]


def device_in(node: Node, uuid: str) -> Device:
    return next(device for device in node.devices if device.uuid == uuid)


@dataclass(frozen=True, slots=True)
class _Arrival:
    """What a report means, given the nodes as they are."""

    move: Move
    earlier: Node | None
    """The record that it carries on from, under this name or another."""
    known: dict[str, Device]
    """The record of each reported device, whichever node it was in."""


class Registry:
    def __init__(self, journal: Journal, nodes: Collection[Node], clock: Clock, limit: RepairLimit) -> None:
        self.limit = limit
        self.occupancy = Occupancy()
        self.renamed_to: dict[str, str] = {}
        self._journal = journal
        self._nodes = nodes
        self._clock = clock
        self._node_of_device: dict[str, str] = {}
        nodes.observe(self._index)
        nodes.observe(self.occupancy.apply)
        nodes.observe(limit.apply)

    def move_by_report(self, report: Node) -> Move:
        """Raises unless the node may join."""
        return self._arrival(report).move

    def register(self, report: Node, restrictions: Restrictions | None, credential_id: str, *, force: bool) -> Node:
        """Without `restrictions`, which only facility knows, the node keeps the labels that it was kept to."""
        arrival, is_new = self._arrival(report), report.name not in self._nodes.latest
        earlier = arrival.earlier
        node = reports.merge_report(report, earlier, arrival.known, credential_id)
        if not force and (miscased := miscased_level(earlier.labels if earlier else {}, node.labels)):
            raise _twin_error(node.name, miscased, "Correct its labels, or start it with --force")
        if earlier is None:
            node.create_time.CopyFrom(timestamp(self._clock.now_ns()))
            if not force and (twin := self._check(arrival.move, restrictions or {}).twin()):
                raise _twin_error(node.name, twin, "Correct its labels, or start it with --force")
        elif restrictions is None:
            reports.keep_location(node, earlier, earlier.kept_labels_reason)
        elif reason := self._why_it_stays(node.name, self._check(arrival.move, restrictions)):
            reports.keep_location(node, earlier, reason)
        self.limit.settle(node, report, earlier, arrival.known)
        self._free_name(node.name)
        former = self._nodes.latest[earlier.name] if earlier and earlier.name != node.name else None
        for device in arrival.known.values():
            if device.node not in (node.name, former and former.name):
                donor = copy_of(self._nodes.latest[device.node])
                donor.devices.remove(device)
                self._store(donor, "node.device_moved_away")
        if former is None:
            return self._store(node, "node.registered" if is_new else "node.reported")
        # In this order, so that no watcher finds the host's watts missing from its domains in between.
        node = self._store(node, "node.renamed")
        gone = Node(name=former.name, state=NODE_STATE_RETIRED, revision=self._journal.next_revision)
        self._journal.put(self._nodes, gone, "node.renamed_away", removed=True)
        return node

    def set_alive(self, name: str, *, alive: bool) -> None:
        stored = self._nodes.latest[name]
        state = NODE_STATE_READY if alive else NODE_STATE_SILENT
        if stored.state not in (state, NODE_STATE_RETIRED):
            self._set_state(stored, state, "node.ready" if alive else "node.silent")

    def move_by_label(self, request: LabelNodeRequest) -> Move:
        wanted = domains_of(self._relabelled(request).labels)
        return Move(request.node, domains_of(self._nodes.latest[request.node].labels), wanted)

    def label(self, request: LabelNodeRequest, restrictions: Restrictions) -> tuple[Node, list[str]]:
        """Also gives the restrictions that the node has left."""
        check, node = self._check(self.move_by_label(request), restrictions), self._relabelled(request)
        if not request.force and (miscased := miscased_level(self._nodes.latest[node.name].labels, node.labels)):
            raise _twin_error(node.name, miscased, "Correct the label, or use --force")
        if not request.force and (escape := check.escape()):
            raise FailedPreconditionError(
                f"node {request.node} would {escape}. That may be only a new name for where it is. "
                "Move it to a domain that has nodes, or use --force",
                reason="LEAVES_RESTRICTION",
            )
        if not request.force and (twin := check.twin()):
            raise _twin_error(request.node, twin, "Give all its labels as that domain has them, or use --force")
        left = [f"node {request.node} will {each}" for each in check.departures()]
        return self._store(node, "node.labelled"), left

    def retire_node(self, name: str) -> Node:
        return self._set_state(find_node(self._nodes.latest, name), NODE_STATE_RETIRED, "node.retired")

    def move_by_restore(self, name: str) -> Move:
        node = find_node(self._nodes.latest, name)
        return Move(name, (), domains_of(node.labels) if node.state == NODE_STATE_RETIRED else ())

    def restore_node(self, name: str, restrictions: Restrictions, *, force: bool) -> Node:
        """Its rack may have been given another name while it was away."""
        if not force and (twin := self._check(self.move_by_restore(name), restrictions).twin()):
            raise _twin_error(name, twin, "Label it first, or use --force")
        node = find_node(self._nodes.latest, name)
        return self._set_state(node, NODE_STATE_SILENT, "node.restored") if node.state == NODE_STATE_RETIRED else node

    def retire_device(self, uuid: str) -> Device:
        def retire(device: Device) -> None:
            device.state = DEVICE_STATE_RETIRED

        return self._change_device(uuid, retire, "device.retired")

    def restore_device(self, uuid: str) -> Device:
        def restore(device: Device) -> None:
            if device.state == DEVICE_STATE_RETIRED:
                device.state = DEVICE_STATE_MISSING

        return self._change_device(uuid, restore, "device.restored")

    def clear_quarantine(self, uuid: str, fault_id: str) -> Device:
        def clear(device: Device) -> None:
            if device.fault_id and fault_id in ("", device.fault_id):
                reports.clear_quarantine(device)

        return self._change_device(uuid, clear, "device.cleared")

    def request_check(self, name: str, uuid: str) -> list[Device]:
        if not (name or uuid):
            raise invalid_field("node", "or device_uuid is required")
        node = copy_of(find_node(self._nodes.latest, name or self.device(uuid).node))
        wanted = [each for each in node.devices if uuid in ("", each.uuid) and each.state == DEVICE_STATE_PRESENT]
        obstacles = {
            f"node {node.name} is retired": node.state == NODE_STATE_RETIRED,
            f"node {node.name} is observe-only, and never touches a card": node.observe_only,
            f"node {node.name} runs a release that makes no checks": not node.version,
            f"{uuid} is missing or retired" if uuid else f"node {node.name} has no device": not wanted,
        }
        if why := next((why for why, holds in obstacles.items() if holds), ""):
            raise FailedPreconditionError(why)
        for device in wanted:
            device.wanted_check_id = secrets.token_hex(8)
        self._store(node, "node.check_requested")
        return wanted

    def device(self, uuid: str) -> Device:
        check_name("device_uuid", uuid)
        if uuid not in self._node_of_device:
            raise missing("device", f"there is no device {uuid}")
        return device_in(self._nodes.latest[self._node_of_device[uuid]], uuid)

    def _arrival(self, report: Node) -> _Arrival:
        nodes = self._nodes.latest
        if (earlier := nodes.get(report.name)) is not None:
            joining.check_name_is_free(report, earlier)
        known = {
            device.uuid: self.device(device.uuid) for device in report.devices if device.uuid in self._node_of_device
        }
        moved = [device for device in known.values() if device.node != report.name]
        if moved and (former := joining.former_node(report, earlier, moved, nodes)):
            earlier = joining.inherited(former, earlier)
        if earlier is None and len(nodes) >= limits.MAX_NODES:
            raise FailedPreconditionError(f"the fleet is at its limit of {limits.MAX_NODES} nodes")
        present, wanted = (
            domains_of(earlier.labels if earlier else {}),
            domains_of(reports.labels_after(report, earlier)),
        )
        return _Arrival(Move((earlier or report).name, present, wanted), earlier, known)

    def _why_it_stays(self, name: str, check: MoveCheck) -> str:
        """A node's own report never takes it out of a restriction. Where staying could miss another, it is refused."""
        how = f"`rackwise label {check.move.node}` moves it"
        if twin := check.twin(of_its_own=False):
            raise _twin_error(name, twin, f"Correct its labels; {how}")
        departure = next(check.departures(), "")
        if departure and check.joins_a_restriction():
            raise FailedPreconditionError(
                f"by its own labels, node {name} would {departure}. Only an operator may say so: {how}",
                reason="LEAVES_RESTRICTION",
            )
        objection = departure or check.twin().partition(";")[0]
        return objection and f"by its own labels it would {objection}; `rackwise label {name}` moves it"

    def _relabelled(self, request: LabelNodeRequest) -> Node:
        check_labels("labels", request.labels, allow_empty=True)
        check_location("labels", request.labels)
        check_labels("as_read", request.as_read, allow_empty=True)
        stored = find_node(self._nodes.latest, request.node)
        node = reports.relabelled(stored, request.labels, request.remove_keys)
        check_count("labels", node.operator_labels, limits.MAX_LABELS)
        now, wanted = stored.labels, node.labels
        stale = sorted(
            key for key, seen in request.as_read.items() if now.get(key, "") not in (seen, wanted.get(key, ""))
        )
        if stale:
            raise changed_meanwhile(
                f"the {', '.join(stale)} of node {node.name} changed", (f"labels.{key}" for key in stale)
            )
        return node

    def _check(self, move: Move, restrictions: Restrictions) -> MoveCheck:
        return MoveCheck(move, self.occupancy, restrictions)

    def _free_name(self, name: str) -> None:
        """From now on, marks, pools and jobs under this name are its new bearer's."""
        if name in self.renamed_to:
            renamed = copy_of(self._nodes.latest[self.renamed_to[name]])
            renamed.former_names.remove(name)
            self._store(renamed, "node.former_name_taken")

    def _set_state(self, stored: Node, state: "NodeState.ValueType", action: str) -> Node:
        node = copy_of(stored)
        node.state = state
        return self._store(node, action)

    def _change_device(self, uuid: str, change: Callable[[Device], None], action: str) -> Device:
        node = copy_of(self._nodes.latest[self.device(uuid).node])
        change(device_in(node, uuid))
        return device_in(self._store(node, action), uuid)

    def _store(self, node: Node, action: str) -> Node:
        """Writes nothing, and wakes no watcher, unless something differs."""
        stored = self._nodes.latest.get(node.name)
        if stored is not None and node == stored:
            return stored
        node.revision = self._journal.next_revision
        before = {device.uuid: device for device in stored.devices} if stored else {}
        for device in node.devices:
            if device != before.get(device.uuid):
                device.revision = node.revision
        self._journal.put(self._nodes, node, action)
        return node

    def _index(self, before: Node | None, after: Node | None) -> None:
        """For a moment in a rename, two records have the same devices."""
        if before is not None:
            for device in before.devices:
                if self._node_of_device.get(device.uuid) == before.name:
                    del self._node_of_device[device.uuid]
            for name in before.former_names:
                if self.renamed_to.get(name) == before.name:
                    del self.renamed_to[name]
        if after is not None:
            self.renamed_to.update(dict.fromkeys(after.former_names, after.name))
            for device in after.devices:
                self._node_of_device[intern(device.uuid)] = intern(device.node)


def _twin_error(name: str, twin: str, next_step: str) -> FailedPreconditionError:
    return FailedPreconditionError(f"node {name} would {twin} {next_step}", reason="TWIN_DOMAIN")
