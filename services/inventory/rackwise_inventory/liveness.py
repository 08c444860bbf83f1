"""Which nodes are alive. Only a change between ready and silent is stored; heartbeats themselves never are."""

from collections.abc import Iterable

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.runtime.store.collection import Collection
from rackwise.runtime.timing.clock import Clock, RunningTime, timestamp
from rackwise.v1.inventory_pb2 import NODE_STATE_READY, NODE_STATE_RETIRED, Node, NodeBeat
from rackwise_inventory.readings import Readings
from rackwise_inventory.registry import Registry


class Liveness:
    def __init__(
        self, registry: Registry, nodes: Collection[Node], readings: Readings, clock: Clock, silence_seconds: float
    ) -> None:
        self._registry = registry
        self._nodes = nodes
        self._readings = readings
        self._time = RunningTime(clock)
        self._silence_seconds = silence_seconds
        # A node not heard from since the start gets the full silence limit from then.
        self._heard_at: dict[str, float] = {}
        self._heard_ns: dict[str, int] = {}  # The same by the wall clock, which is only for showing.
        self._clock = clock
        self._registered: set[str] = set()
        self._any_reported = False

    def heard(self, name: str) -> None:
        self._time.advance()
        self._heard_at[name], self._heard_ns[name] = self._time.seconds, self._clock.now_ns()

    def heartbeat_times(self, names: Iterable[str]) -> dict[str, Timestamp]:
        return {name: timestamp(self._heard_ns[name]) for name in names if name in self._heard_ns}

    def report_came(self) -> None:
        self._any_reported = True

    def silence_earlier_simulations(self) -> bool:
        """For when the process is ready, and the nodes that it runs itself have reported. Whether any was found.

        Inventory that runs alone has had no report by then, and gives every node the usual time.
        """
        left_over = [
            name
            for name, node in self._nodes.latest.items()
            if self._any_reported and node.simulated and node.state == NODE_STATE_READY and name not in self._heard_at
        ]
        for name in left_over:
            self._registry.set_alive(name, alive=False)
        return bool(left_over)

    def registered(self, name: str) -> None:
        self._registered.add(name)

    def is_registered(self, name: str) -> bool:
        return name in self._registered

    def ask_for_report(self, name: str) -> None:
        self._registered.discard(name)

    def beat(self, beat: NodeBeat) -> bool:
        """Whether it counted. If not, the node must register again."""
        name = beat.node
        node = self._nodes.latest.get(name)
        if node is None or name not in self._registered or node.state == NODE_STATE_RETIRED:
            return False
        if (node.host_id, node.instance_id) != (beat.host_id, beat.instance_id):
            return False
        self.heard(name)
        self._registry.set_alive(name, alive=True)
        self._readings.replace(name, beat.readings)
        return True

    def tick(self) -> None:
        self._registered.difference_update(self._registry.limit.could_go_on())
        self._registry.limit.warn_if_behind()
        self._time.advance()
        too_old = self._time.seconds - self._silence_seconds
        for name, node in list(self._nodes.latest.items()):
            if self._heard_at.get(name, 0.0) < too_old:
                self._readings.replace(name, ())
                if node.state == NODE_STATE_READY:
                    self._registry.set_alive(name, alive=False)
