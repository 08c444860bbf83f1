"""The checks of `rackwise doctor`. None changes a setting of any GPU."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import TypeVar

from rackwise import Client, Device, RackwiseError, UnavailableError, UnimplementedError
from rackwise.facts.watts import UNKNOWN_GPU_WATTS, watts_text
from rackwise.v1 import node_pb2
from rackwise.v1.device_pb2 import DEVICE_STATE_MISSING
from rackwise_cli.output import Format, printable
from rackwise_node.backends.background_calls import BackgroundCalls
from rackwise_node.backends.facts import DeviceFacts, Sample
from rackwise_node.backends.interface import Backend, BackendError, Outcome, Probe, UnsupportedError
from rackwise_node.backends.registry import load_backends, probe_all
from rackwise_node.monitor.health import Condition, DeviceHealth, FaultRecord, HealthPolicy

T = TypeVar("T")
_TEST_MIB = 64
_CALL_SECONDS = 30.0
_DRIVER_FIX = "Run the vendor's own tool and read the kernel log. After a driver upgrade, restart the host."
_TOOLCHAINS = "NVIDIA's driver, AMD's amd-smi or rocm-smi, or Intel's xpu-smi"


class Grade(StrEnum):
    """How one check of `rackwise doctor` came out."""

    OK = "ok"
    SKIP = "skip"
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one check of `rackwise doctor`, and how to mend what it found."""

    grade: Grade
    subject: str
    result: str
    fix: str = ""


def examine(client: Client, *, test_memory: bool, probe_seconds: float) -> list[Finding]:
    backends = load_backends()
    probes = probe_all(backends, probe_seconds)
    findings = [_of_probe(probe) for probe in probes]
    if not any(probe.devices or probe.outcome is Outcome.FAILED for probe in probes):
        findings.append(
            Finding(
                Grade.FAIL,
                "host",
                "no GPU was found",
                f"Install {_TOOLCHAINS}. To try Rackwise without a GPU, run `rackwise demo`.",
            )
        )
    served, service_finding = _node_service(client)
    for backend, probe in zip(backends, probes, strict=True):
        for facts in probe.devices:
            findings += _of_card(backend, facts, client, served.get(facts.uuid), test_memory=test_memory)
    control_plane = _control_plane(client)
    if service_finding.grade is Grade.OK and control_plane.grade is Grade.OK:
        findings += _missing_cards(client)
    if service_finding.grade is Grade.OK:
        findings += [*_plugins(client), *_confinement(client), *_shim(client)]
    findings += [service_finding, control_plane]
    if os.geteuid() and any(probe.devices for probe in probes):
        result = "not root, so other users' jobs cannot be recognised or stopped, nor power limits set"
        findings.append(Finding(Grade.WARN, "privileges", result, "Run the node service as root."))
    return findings


def print_findings(findings: list[Finding], output: Format) -> None:
    if output is Format.JSON:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}, indent=2))
        return
    for finding in findings:
        print(printable(f"{finding.grade:<5} {finding.subject}: {finding.result}"))
        if finding.fix:
            print(f"      Fix: {finding.fix}")


def _of_probe(probe: Probe) -> Finding:
    if probe.outcome is Outcome.FAILED:
        return Finding(Grade.FAIL, probe.vendor, f"the probe failed: {probe.detail}", _DRIVER_FIX)
    if probe.outcome is not Outcome.FOUND:
        what = "no toolchain" if probe.outcome is Outcome.NO_TOOLCHAIN else "the toolchain works, and sees no devices"
        return Finding(Grade.SKIP, probe.vendor, what + (f" ({probe.detail})" if probe.detail else ""))
    found = f"{len(probe.devices)} found by {probe.source}"
    if probe.detail:
        return Finding(Grade.WARN, probe.vendor, f"{found}, but: {probe.detail}", _DRIVER_FIX)
    return Finding(Grade.OK, probe.vendor, found)


def _of_card(
    backend: Backend, facts: DeviceFacts, client: Client, served: Device | None, *, test_memory: bool
) -> Iterator[Finding]:
    uuid = facts.uuid
    if facts.memory_mib is None:
        yield Finding(
            Grade.WARN,
            uuid,
            "its memory is unknown, so it takes no job that asks for memory",
            "Install the vendor's library or tool.",
        )
    if facts.power_limit_watts is None:
        yield Finding(
            Grade.WARN,
            uuid,
            "its power limit is unknown, so budgets count default_gpu_watts for it",
            f"Set that for the scheduler, unless {watts_text(UNKNOWN_GPU_WATTS)} is right.",
        )
    mig = served.mig if served else facts.mig
    if mig and mig.enabled and not mig.manageable:
        yield Finding(
            Grade.WARN,
            uuid,
            "it is in MIG mode, and its instances cannot be managed",
            f"Run the node service as root, with NVML. Or, when the card is idle: nvidia-smi -i {uuid} -mig 0",
        )
    elif mig and mig.enabled and mig.switch_obstacle:
        yield Finding(Grade.OK, uuid, f"it takes only MIG jobs: its MIG mode is on, and {mig.switch_obstacle}")
    if served and served.fault_id:
        yield Finding(
            Grade.FAIL,
            uuid,
            f"it is quarantined: {served.health_reason}",
            f"Reset or repair it, then run `rackwise clear-quarantine {uuid}`.",
        )
    try:
        sample = _timed(lambda: backend.sample(uuid))
    except UnsupportedError as error:
        yield Finding(Grade.WARN, uuid, f"its health is not watched: {error}")
        return
    except BackendError as error:
        yield Finding(Grade.FAIL, uuid, f"it cannot be read: {error}", _DRIVER_FIX)
        return
    yield _of_sample(facts, sample)
    if test_memory and not (facts.mig and facts.mig.enabled):
        yield _memory_test(backend, uuid, sample, client if served else None)


def _of_sample(facts: DeviceFacts, sample: Sample) -> Finding:
    health = DeviceHealth(HealthPolicy(), FaultRecord())
    health.observe(sample)
    status = health.status
    if status.condition is Condition.QUARANTINED:
        return Finding(Grade.FAIL, facts.uuid, status.reason, "Reset the GPU. If the fault returns, replace it.")
    if sample.host_trouble:
        return Finding(Grade.FAIL, facts.uuid, sample.host_trouble, "It takes work by itself once that is put right.")
    if status.condition is Condition.UNKNOWN:
        return Finding(Grade.FAIL, facts.uuid, status.reason, _DRIVER_FIX)
    if status.condition is Condition.UNHEALTHY:
        fix = "Look at the NVLink fabric." if sample.trouble else "Check its cooling and its power supply."
        return Finding(Grade.FAIL, facts.uuid, status.reason, fix)
    if status.reason:
        return Finding(Grade.WARN, facts.uuid, status.reason, "Reset the GPU at the next chance, and watch for more.")
    return Finding(Grade.OK, facts.uuid, f"{facts.model or 'it'} reads as healthy")


def _memory_test(backend: Backend, uuid: str, sample: Sample, client: Client | None) -> Finding:
    """Through the node service where it runs, since only that knows whether a job holds the card."""
    if sample.processes:
        return Finding(Grade.SKIP, uuid, "no memory test, since it is in use")
    try:
        if client:
            taken = client.call(node_pb2.AllocateDeviceMemoryRequest(device_uuid=uuid, size_mib=_TEST_MIB))
            client.call(node_pb2.FreeDeviceMemoryRequest(handle=taken.handle))
        else:
            _timed(lambda: backend.free_memory(backend.allocate_memory(uuid, _TEST_MIB)))
    except (UnsupportedError, UnimplementedError) as error:
        return Finding(Grade.SKIP, uuid, f"no memory test: {error}")
    except (BackendError, RackwiseError) as error:
        if isinstance(error, RackwiseError) and error.reason != "DEVICE_FAILED":
            return Finding(Grade.SKIP, uuid, f"no memory test: {error}")
        return Finding(Grade.FAIL, uuid, f"the memory test failed: {error}", _DRIVER_FIX)
    return Finding(Grade.OK, uuid, f"{_TEST_MIB} MiB held what was written to it")


def _node_service(client: Client) -> tuple[dict[str, Device], Finding]:
    try:
        detection = client.call(node_pb2.GetDetectionRequest()).detection
    except UnavailableError as error:
        fix = "Start `rackwise up` or `rackwise serve node`, or give its socket with --socket."
        return {}, Finding(Grade.WARN, "node service", error.message, fix)
    except RackwiseError as error:
        return {}, Finding(Grade.WARN, "node service", f"it does not stand for this host: {error.message}")
    devices = {device.uuid: device for device in detection.devices}
    try:
        client.call(node_pb2.GetAssignmentRequest())
    except RackwiseError as error:
        if error.reason == "NODE_REFUSED":
            fix = "Give it a name of its own with --node-name, or mend what inventory objects to."
            return devices, Finding(Grade.FAIL, "node service", error.message, fix)
        return devices, Finding(Grade.WARN, "node service", error.message, "Check that it can reach inventory.")
    kind = "simulated GPUs" if any(device.simulated for device in detection.devices) else "GPUs"
    kind = "devices" if any(device.kind for device in detection.devices) else kind
    return devices, Finding(Grade.OK, "node service", f"it is running, with {len(devices)} {kind}")


def _plugins(client: Client) -> Iterator[Finding]:
    for probe in client.call(node_pb2.GetDetectionRequest()).detection.probes:
        if probe.vendor.startswith("plugin ") and probe.outcome == node_pb2.PROBE_OUTCOME_FAILED:
            yield Finding(
                Grade.FAIL, probe.vendor, probe.detail, "Start it, or remove its socket and restart the node."
            )
        elif probe.vendor.startswith("plugin "):
            yield Finding(Grade.OK, probe.vendor, "it answers")


def _confinement(client: Client) -> list[Finding]:
    fix = "Run the node service as root, with a delegated control group of version 2: see docs/confinement.md."
    gaps = [
        Finding(Grade.WARN, "confinement", gap, fix) for gap in client.call(node_pb2.GetHostRequest()).confinement_gaps
    ]
    return gaps or [Finding(Grade.OK, "confinement", "each job gets a control group, with its limits")]


def _shim(client: Client) -> list[Finding]:
    fix = "The node still stops a job that stays over its share: see docs/sharing.md."
    return [Finding(Grade.WARN, "shim", gap, fix) for gap in client.call(node_pb2.GetHostRequest()).shim_gaps]


def _missing_cards(client: Client) -> list[Finding]:
    """Only inventory remembers a card that the host no longer shows."""
    try:
        node = client.get_node(client.call(node_pb2.GetAssignmentRequest()).assignment.node)
    except RackwiseError as error:
        return [Finding(Grade.WARN, "inventory", f"cannot look up this node: {error.message}")]
    return [
        Finding(
            Grade.FAIL,
            device.uuid,
            f"it is missing: {device.health_reason}",
            f"Read the kernel log. If it was taken out on purpose, run `rackwise retire {device.uuid}`.",
        )
        for device in node.devices
        if device.state == DEVICE_STATE_MISSING
    ]


def _control_plane(client: Client) -> Finding:
    try:
        stale = client.get_stats().stale_views
    except RackwiseError as error:
        return Finding(Grade.WARN, "control plane", error.message, "Start it, or give its address with --server.")
    if stale:
        return Finding(
            Grade.FAIL, "control plane", f"the scheduler's view of {', '.join(stale)} is stale", "Start that service."
        )
    return Finding(Grade.OK, "control plane", f"the scheduler answers at {client.addresses['scheduler']}")


def _timed(call: Callable[[], T]) -> T:
    calls: BackgroundCalls[T] = BackgroundCalls("doctor")
    try:
        return calls.start("", call).result(_CALL_SECONDS)
    except TimeoutError:
        raise BackendError(f"the driver gave no answer within {_CALL_SECONDS:g} s") from None
