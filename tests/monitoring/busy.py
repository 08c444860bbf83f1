"""A Rackwise in which something of every kind has happened."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc

from rackwise import Budget, Client, Meter, Pool, RackwiseError, RefusedError, job
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_UNHEALTHY, THROTTLE_THERMAL, Device, Reading
from rackwise.v1.inventory_pb2 import HeartbeatRequest, Node, NodeBeat, RegisterNodeRequest
from tests.deployments import write_fleet
from tests.monitoring.scrapes import metrics_address, scrape_until
from tests.processes import Server, eventually

READINGS = {"power_watts": 90, "temperature_celsius": 41, "utilization_percent": 25, "memory_used_mib": 2}
L4 = {"gpus": 1, "model": "L4", "memory_mib": 23034}
NODES = [
    {"name": "h", "gpus": 4, "model": "H100-80GB", "labels": {"rack": "r1"}},
    {"name": "a", "gpus": 2, "model": "A100-40GB", "labels": {"rack": "r2", "pdu": ["p1", "p2"]}, "readings": READINGS}
    | {"min_power_limit_watts": 100},
    {"name": "forged", **L4, "attestation": "fail", "labels": {"rack": "r3"}},
    {"name": "unproven", **L4, "attestation": "none"},
]
TENANT, JOB = "secret-tenant", "secret-job"


class Collector(metrics_service_pb2_grpc.MetricsServiceServicer):
    def __init__(self):
        self.newest = {}

    def Export(self, request, _context):
        scopes = (scope for each in request.resource_metrics for scope in each.scope_metrics)
        self.newest = {metric.name: metric for scope in scopes for metric in scope.metrics}
        return metrics_service_pb2.ExportMetricsServiceResponse()


@contextmanager
def busy_rackwise(folder):
    def up(nodes, *more, environment=None):
        fleet = write_fleet(folder, {"nodes": nodes})
        arguments = ("--insecure", "--state", folder / "state", "--listen", "127.0.0.1:0", "--simulate", fleet)
        patient = (f"--set={each}_seconds=3600" for each in ("silence", "meter_silence", "stale"))
        settings = ("--set=heartbeat_seconds=0.5", *patient)
        return Server(folder / "up.log", "up", *arguments, *settings, *more, environment=environment)

    # The first run has no metrics. It leaves a job behind, and a node that is silent from then on.
    with up([*NODES, {"name": "gone", **L4}], environment={"PYTHONPROFILEIMPORTTIME": 1}) as first:
        with Client(first.wait_ready().address, insecure=True) as client:
            client.allocate(job("before", models=["A100"]))
        imported = first.output
    with ExitStack() as stack:
        collector, environment = _collect(stack)
        server = stack.enter_context(up(NODES, "--metrics-listen", "127.0.0.1:0", environment=environment))
        client = stack.enter_context(Client(server.wait_ready().address, insecure=True))
        _join_a_real_node(stack, client)
        _use_the_scheduler(client)
        _trouble_the_building(client)
        client.renew_verdicts(nodes="h")
        address = metrics_address(server)
        settled = scrape_until(address, _has_settled)
        yield SimpleNamespace(server=server, address=address, scrape=settled, collector=collector, imported=imported)


def _collect(stack):
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(collector, server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    stack.callback(server.stop, None)
    variables = {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": endpoint, "OTEL_METRIC_EXPORT_INTERVAL": 1000}
    return collector, variables | {"no_proxy": "127.0.0.1"}


def _join_a_real_node(stack, client):
    def keep_beating():
        while not stopping.wait(0.2):
            client.call(HeartbeatRequest(beats=[NodeBeat(node="real", host_id="real", readings=[reading])]))

    cards = [
        Device(uuid=uuid, vendor="nvidia", model="T4", memory_mib=15360, health=health)
        for uuid, health in (("GPU-hot", HEALTH_HEALTHY), ("GPU-sick", HEALTH_UNHEALTHY))
    ]
    node = Node(name="real", host_id="real", boot_id="1", cpu_milli=8000, host_memory_mib=65536, devices=cards)
    node.rdma_fault = "RDMA port mlx5_0:1 is down"
    client.call(RegisterNodeRequest(node=node))
    reading = Reading(device_uuid="GPU-hot", temperature_celsius=88, throttles=[THROTTLE_THERMAL])
    stopping, beating = threading.Event(), threading.Thread(target=keep_beating)
    beating.start()
    stack.callback(beating.join)
    stack.callback(stopping.set)
    eventually(lambda: client.get_stats().total_devices == 11)


def _use_the_scheduler(client):
    def whole_node(name):
        return job(name, gpus=4, models=["H100"], tenant=TENANT)

    client.apply_pools([Pool(name="default", spill_mib=1024)])
    client.allocate(job("on-metal", models=["T4"]))
    first = client.enqueue(whole_node("first"))
    client.enqueue(whole_node("first"))  # The same job again is no second grant.
    second = client.enqueue(whole_node(JOB))
    client.release(first)
    client.wait(second)
    for ask in (client.allocate, client.allocate, client.validate):
        with suppress(RefusedError):
            ask(job("refused", models=["B200"]))
    client.enqueue(whole_node("third"))
    with suppress(RackwiseError):
        client.get_node("nowhere")


def _trouble_the_building(client):
    shared = Budget(domain="rack:r2", cap_watts=9000, share_power=True)
    client.apply_budgets([Budget(domain="rack:r1", cap_watts=2600), shared])
    client.hold_domain("rack:r3", reason="cabling")
    client.mark_feed("pdu:p2", down=True)
    client.push_readings([Meter(kind="METER_KIND_PDU", subject="pdu:p1", watts=777)])


def _has_settled(found):
    """What comes of the nodes' own reports, and of the scheduler's next look at power."""
    verdicts = found.by("rackwise_verdicts", "verdict")
    return (
        found.value("rackwise_power_over_budget_watts")
        and found.value("rackwise_power_alarms_total")
        and found.value("rackwise_gpu_throttled")
        and found.value("rackwise_power_shared_floors_watts")
        and found.value("rackwise_gpu_power_watts") == 180
        and found.value("rackwise_proofs_total")
        and verdicts.get("failed")
        and verdicts.get("passed", 0) >= 6
        and found.value("rackwise_verdicts", simulated="false")
        and found.value("rackwise_gpus", health="healthy") == 9
    )
