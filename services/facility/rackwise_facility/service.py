"""Puts facility together."""

from collections.abc import Mapping, Sequence

import grpc

from rackwise.runtime.enforcement import Enforcement
from rackwise.runtime.host import Service
from rackwise.runtime.node_mirror import NodeMirror
from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.surroundings import Surroundings
from rackwise.runtime.tracing import trace_metadata
from rackwise.v1 import facility_pb2
from rackwise.v1.scheduler_pb2 import GetPowerUseRequest
from rackwise.v1.scheduler_pb2_grpc import SchedulerServiceStub
from rackwise_facility.api import FacilityServicer
from rackwise_facility.gpu_power import GpuPower
from rackwise_facility.membership import Membership
from rackwise_facility.store import MIGRATIONS, budget_collection

_SCHEDULER_TIMEOUT_SECONDS = 2.0


def build(settings: RuntimeSettings, surroundings: Surroundings) -> Service:
    budgets, peers = budget_collection(), surroundings.peers
    journal = surroundings.open_journal("facility", MIGRATIONS, [budgets])
    nodes, membership, gpu_power = NodeMirror(peers), Membership(), GpuPower()
    nodes.observe(membership.apply)
    scheduler = SchedulerServiceStub(peers.channel("scheduler"))

    async def used_watts(domains: Sequence[str]) -> Mapping[str, int]:
        try:
            response = await scheduler.GetPowerUse(
                GetPowerUseRequest(domains=domains), timeout=_SCHEDULER_TIMEOUT_SECONDS, metadata=trace_metadata()
            )
        except grpc.aio.AioRpcError:
            return {}
        return response.used_watts

    enforcement = Enforcement(journal, settings.enforce_timeout_seconds)
    servicer = FacilityServicer(journal, budgets, membership, gpu_power, enforcement, nodes.catch_up, used_watts)
    return Service(
        servicers=[(facility_pb2.DESCRIPTOR.services_by_name["FacilityService"], servicer)],
        background=[journal.supervise, nodes.follow, lambda: gpu_power.follow(peers)],
        ready=[nodes.synced],
        on_stop=[journal.close],
    )
