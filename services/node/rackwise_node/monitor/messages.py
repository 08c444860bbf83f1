"""Turns what backends report into the contract's messages."""

from collections.abc import Sequence
from dataclasses import asdict

from rackwise.facts.names import clipped
from rackwise.limits import MAX_DEVICE_MEMORY_MIB, MAX_NODE_WATTS
from rackwise.v1 import device_pb2 as pb
from rackwise.v1 import node_pb2
from rackwise_node.backends.facts import DeviceFacts, Mig, Sample
from rackwise_node.backends.interface import Outcome, Probe

_INT32_MAX = 2**31 - 1
_OUTCOME_WORDS = {
    Outcome.FOUND: "found",
    Outcome.NO_DEVICES: "no devices",
    Outcome.NO_TOOLCHAIN: "no toolchain",
    Outcome.FAILED: "the probe failed",
}


def plausible(number: int | None, least: int = 0, most: int = _INT32_MAX) -> int | None:
    """A figure that cannot be true counts as unknown, and does not cost the node its whole report."""
    return number if number is not None and least <= number <= most else None


def device_message(facts: DeviceFacts) -> pb.Device:
    memory_mib = plausible(facts.memory_mib, 1, MAX_DEVICE_MEMORY_MIB)
    return pb.Device(
        uuid=facts.uuid,
        vendor=facts.vendor,
        model=clipped(facts.model),
        architecture=clipped(facts.architecture),
        memory_mib=memory_mib,
        grantable_memory_mib=memory_mib and plausible(memory_mib - (facts.reserved_memory_mib or 0), 1, memory_mib),
        compute_units=plausible(facts.compute_units, 1),
        pci_address=facts.pci_address,
        numa_node=plausible(facts.numa_node),
        power_limit_watts=plausible(facts.power_limit_watts, 1, MAX_NODE_WATTS),
        min_power_limit_watts=plausible(facts.min_power_limit_watts, 0, MAX_NODE_WATTS),
        max_power_limit_watts=plausible(facts.max_power_limit_watts, 1, MAX_NODE_WATTS),
        driver_version=clipped(facts.driver_version),
        cuda_version=clipped(facts.cuda_version),
        supports_mps=facts.supports_mps,
        mps_client_limit=plausible(facts.mps_client_limit, 1) or 0,
        supports_time_slicing=facts.supports_time_slicing,
        mig=_mig_message(facts.mig) if facts.mig else None,
        links=[
            pb.Link(peer_uuid=link.peer_uuid, kind=pb.LinkKind.Value(f"LINK_KIND_{link.kind.name}"), lanes=link.lanes)
            for link in facts.links
        ],
        simulated=facts.simulated,
        kind=facts.kind,
        runtimes=facts.runtimes,
        supports_swapping=facts.supports_swapping,
    )


def _mig_message(mig: Mig) -> pb.Mig:
    fields = asdict(mig)
    for instance in fields["instances"]:
        del instance["divided"]
    return pb.Mig(**fields)


def reading_message(
    uuid: str, sample: Sample, age_seconds: float, limit_watts: int | None, idle_seconds: float | None
) -> pb.Reading:
    return pb.Reading(
        device_uuid=uuid,
        temperature_celsius=plausible(sample.temperature_celsius, -273),
        utilization_percent=plausible(sample.utilization_percent, 0, 100),
        memory_used_mib=plausible(sample.memory_used_mib),
        power_watts=plausible(sample.power_watts, 0, MAX_NODE_WATTS),
        power_limit_watts=plausible(limit_watts, 1, MAX_NODE_WATTS),
        throttles=sorted(pb.Throttle.Value(f"THROTTLE_{throttle.name}") for throttle in sample.throttles),
        corrected_ecc_errors=plausible(sample.corrected_ecc_errors, 0, 2**62),
        uncorrected_ecc_errors=plausible(sample.uncorrected_ecc_errors, 0, 2**62),
        remapped_rows=plausible(sample.remapped_rows),
        processes=None if sample.processes is None else len(sample.processes),
        age_ms=min(int(age_seconds * 1000), _INT32_MAX),
        idle_ms=None if idle_seconds is None else int(idle_seconds * 1000),
    )


def detection_message(probes: Sequence[Probe], devices: Sequence[pb.Device] | None = None) -> node_pb2.Detection:
    return node_pb2.Detection(
        devices=[device_message(facts) for probe in probes for facts in probe.devices] if devices is None else devices,
        probes=[
            node_pb2.Probe(
                vendor=probe.vendor,
                outcome=node_pb2.ProbeOutcome.Value(f"PROBE_OUTCOME_{probe.outcome.name}"),
                source=probe.source,
                detail=probe.detail,
            )
            for probe in probes
        ],
    )


def detection_notes(probes: Sequence[Probe]) -> list[str]:
    """For each vendor, why it has no devices, or what was passed over in finding them."""
    return [
        clipped(f"{probe.vendor}: {_OUTCOME_WORDS[probe.outcome]}" + (f" ({probe.detail})" if probe.detail else ""))
        for probe in probes
        if probe.outcome is not Outcome.FOUND or probe.detail
    ]
