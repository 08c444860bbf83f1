"""Which devices have a fresh passing verdict on the facts that they have now."""

from collections.abc import Mapping
from sys import intern

from rackwise.runtime.timing.timers import Timers
from rackwise.snapshots import snapshot_of
from rackwise.v1.attestation_pb2 import VERDICT_PASSED, DeviceVerdict
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.trust_pb2 import TRUST_TIER_HARDWARE, TRUST_TIER_SHARED_KEY
from rackwise_scheduler.planner import Pass, Updates


class Trust:
    """Tells the planner which devices have a fresh passing verdict."""

    def __init__(self, planner: Updates, nodes: Mapping[str, Node], verdicts: Mapping[str, DeviceVerdict]) -> None:
        self._planner, self._nodes, self._verdicts = planner, nodes, verdicts
        self._node_of: dict[str, str] = {}
        self._digests: dict[str, bytes] = {}  # Each is worked out when a verdict first needs it.
        self._expiries = Timers()

    def apply_node(self, _before: Node | None, node: Node | None) -> None:
        if node is not None:
            name, uuids = intern(node.name), [intern(device.uuid) for device in node.devices]
            for uuid in uuids:
                self._node_of[uuid] = name
                self._digests.pop(uuid, None)
            for uuid in filter(self._verdicts.__contains__, uuids):
                self._judge(uuid)

    def apply_verdict(self, before: DeviceVerdict | None, after: DeviceVerdict | None) -> None:
        if verdict := after or before:
            self._judge(verdict.device_uuid)

    def expire(self, now_ns: int) -> None:
        """Runs before each plan."""
        for uuid in self._expiries.pop_due(now_ns):
            self._planner.set_pass(uuid, None)

    def _judge(self, uuid: str) -> None:
        verdict = self._verdicts.get(uuid)
        if verdict and verdict.verdict == VERDICT_PASSED and verdict.snapshot_digest == self._digest(uuid):
            tier = min(max(verdict.tier, TRUST_TIER_SHARED_KEY), TRUST_TIER_HARDWARE)
            self._planner.set_pass(uuid, Pass(tier, verdict.judge_time.ToNanoseconds()))
            self._expiries.set(uuid, verdict.expire_time.ToNanoseconds())
        else:
            self._planner.set_pass(uuid, None)
            self._expiries.cancel(uuid)

    def _digest(self, uuid: str) -> bytes | None:
        if uuid not in self._digests and (node := self._nodes.get(name := self._node_of.get(uuid, ""))):
            for device in (each for each in node.devices if self._node_of.get(each.uuid) == name):
                self._digests[intern(device.uuid)] = snapshot_of(node, device).digest()
        return self._digests.get(uuid)
