"""Puts facility together."""

from collections.abc import Mapping, Sequence

import grpc

from rackwise.runtime.server.host import Background, Service
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.telemetry.tracing import trace_metadata
from rackwise.runtime.timing.clock import NS_PER_SECOND, every
from rackwise.runtime.watch.enforcement import Enforcement
from rackwise.runtime.watch.node_mirror import NodeMirror
from rackwise.v1 import facility_pb2
from rackwise.v1.power_pb2 import DomainUse
from rackwise.v1.scheduler_pb2 import GetDomainUseRequest
from rackwise.v1.scheduler_pb2_grpc import SchedulerServiceStub
from rackwise_facility.api import FacilityServicer
from rackwise_facility.directory import Directory
from rackwise_facility.facts import Facts
from rackwise_facility.membership import Membership
from rackwise_facility.meter_sources import RedfishReadings, follow_gpu_readings
from rackwise_facility.meter_store import MeterStore
from rackwise_facility.metrics import facility_gauges
from rackwise_facility.move_fence import MoveFence
from rackwise_facility.settings import FacilitySettings
from rackwise_facility.store import MIGRATIONS, fact_collection

_SCHEDULER_TIMEOUT_SECONDS = 2.0


def build(settings: FacilitySettings, surroundings: Surroundings) -> Service:
    collection, peers, clock = fact_collection(), surroundings.peers, surroundings.clock
    journal = surroundings.open_journal("facility", MIGRATIONS, [collection])
    nodes, directory = NodeMirror(peers), Directory(Membership(), Facts(journal, collection))
    nodes.observe(directory.membership.apply)
    store = MeterStore(journal, int(settings.meter_silence_seconds * NS_PER_SECOND))
    fence = MoveFence(lambda: nodes.catch_up(restricting=True))
    nodes.observe(fence.apply_node)
    nodes.observe(lambda _, node: store.meters.follow_host(node) if node else None)
    polling = _polling(settings, RedfishReadings(store.meters, directory, clock), nodes)
    scheduler = SchedulerServiceStub(peers.channel("scheduler"))

    async def use_of(domains: Sequence[str]) -> Mapping[str, DomainUse]:
        try:
            response = await scheduler.GetDomainUse(
                GetDomainUseRequest(domains=domains), timeout=_SCHEDULER_TIMEOUT_SECONDS, metadata=trace_metadata()
            )
        except grpc.aio.AioRpcError:
            return {}
        return response.domains

    def tidy() -> None:
        store.meters.flag_silent(clock.now_ns())
        if journal.can_commit():
            directory.facts.remove_ended_holds(clock.now_ns())
            directory.facts.remove_old_curtailments(clock.certain_ns())

    enforcement = Enforcement(journal, settings.enforce_timeout_seconds)
    servicer = FacilityServicer(directory, store, enforcement, clock, nodes.catch_up, fence, use_of)
    return Service(
        servicers=[(facility_pb2.DESCRIPTOR.services_by_name["FacilityService"], servicer)],
        background=[
            journal.supervise,
            nodes.follow,
            lambda: follow_gpu_readings(nodes, store.meters),
            *polling,
            store.keep_checkpointing,
            lambda: every(settings.meter_silence_seconds / 10, tidy),
        ],
        ready=[nodes.synced],
        on_stop=[journal.close, store.save_all],  # They run last first.
        gauges=[lambda: facility_gauges(directory.facts, store.meters, clock)],
    )


def _polling(settings: FacilitySettings, readings: RedfishReadings, nodes: NodeMirror) -> list[Background]:
    if not (settings.redfish_meters or settings.redfish_credentials_file or settings.redfish_ca_file):
        return []
    from rackwise_facility.redfish.poller import RedfishPoller  # Late, since httpx is slow to load.

    poller = RedfishPoller(settings, readings.record, readings.record_failure)

    async def poll() -> None:
        await nodes.synced()
        await poller.run()

    return [poll]
