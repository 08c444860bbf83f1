"""Puts the relay together."""

from rackwise.runtime.server.host import Service
from rackwise.v1 import execute_pb2
from rackwise_scheduler.relay.api import ExecutionServicer, Find, HasShard, Record, RelayServicer, Release
from rackwise_scheduler.relay.sessions import Sessions
from rackwise_scheduler.relay.tunnels import Tunnels


def build(find: Find, has_shard: HasShard, release: Release, record: Record) -> Service:
    sessions, tunnels, services = Sessions(), Tunnels(), execute_pb2.DESCRIPTOR.services_by_name
    return Service(
        servicers=[
            (services["ExecutionService"], ExecutionServicer(sessions, tunnels, find, record)),
            (services["RelayService"], RelayServicer(sessions, tunnels, find, has_shard, release)),
        ]
    )
