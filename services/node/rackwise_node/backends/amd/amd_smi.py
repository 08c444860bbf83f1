"""Parses the JSON of `amd-smi static`, `list`, `metric` and `topology`."""

from collections.abc import Mapping

from rackwise_node.backends.amd.identifiers import gfx_target, model_name, unique_id
from rackwise_node.backends.device_ids import pci_address, with_stable_ids
from rackwise_node.backends.facts import DeviceFacts, Sample, Throttle
from rackwise_node.backends.tool_output import (
    OutputError,
    celsius,
    counter,
    fields,
    first_known,
    items,
    load_json,
    mebibytes,
    text,
    watts,
    whole,
)

_SECTIONS = {"asic", "bus", "bdf", "board", "vram", "limit", "mem_usage"}
_THROTTLES = {
    "prochot_violation_status": Throttle.HARDWARE_SLOWDOWN,
    "socket_thermal_violation_status": Throttle.THERMAL,
    "vr_thermal_violation_status": Throttle.THERMAL,
    "hbm_thermal_violation_status": Throttle.THERMAL,
}


def is_amd_smi(document: object) -> bool:
    entries = [fields(entry) for entry in items(document) or [document]]
    return "gpu_data" in fields(document) or any(
        "gpu" in entry and not _SECTIONS.isdisjoint(entry) for entry in entries
    )


def parse_facts(output: str, host: str) -> dict[int, DeviceFacts]:
    """By amd-smi's index."""
    gpus = _gpus(output)
    return dict(zip(gpus, with_stable_ids([_facts(gpu) for gpu in gpus.values()], host), strict=True))


def parse_samples(output: str) -> dict[int, Sample]:
    return {index: _sample(gpu) for index, gpu in _gpus(output).items()}


def parse_link_types(output: str) -> dict[frozenset[int], str]:
    return {
        frozenset((index, peer)): text(link.get("link_type"))
        for index, gpu in _gpus(output).items()
        for link in map(fields, items(gpu.get("links")))
        if (peer := whole(link.get("gpu"))) is not None
    }


def _gpus(output: str) -> dict[int, Mapping[str, object]]:
    """Newer releases wrap the list in "gpu_data". The oldest print a lone GPU without a list."""
    document = load_json(output)
    if error := text(fields(document).get("error")):
        raise OutputError(f"it reports an error: {error}")
    listed = fields(document).get("gpu_data", document)
    gpus = {}
    for entry in map(fields, listed if isinstance(listed, list) else [listed]):
        if "gpu" not in entry and ("cpu" in entry or "core" in entry):
            continue
        index = whole(entry.get("gpu"))
        if index is None or index in gpus:
            raise OutputError('it is not a list of GPUs, each with a "gpu" number of its own')
        gpus[index] = entry
    return gpus


def _facts(gpu: Mapping[str, object]) -> DeviceFacts:
    asic, vram, limit, driver = (fields(gpu.get(name)) for name in ("asic", "vram", "limit", "driver"))
    limit = fields(limit.get("ppt0")) or limit  # Newer releases have a section for each kind of cap.
    names = [text(asic.get("market_name")), text(fields(gpu.get("board")).get("product_name"))]
    sizes = [*_values(vram, "size", "vram_size", "vram_size_mb"), fields(gpu.get("mem_usage")).get("total_vram")]
    version = text(first_known(*_values(driver, "version", "driver_version")))
    return DeviceFacts(
        uuid=text(gpu.get("uuid")) or unique_id(asic.get("asic_serial")),
        vendor="amd",
        model=model_name(names, asic.get("device_id")),
        architecture=gfx_target(asic.get("target_graphics_version")),
        memory_mib=first_known(*(mebibytes(size, bare_unit="MB") for size in sizes)) or None,
        compute_units=whole(asic.get("num_compute_units")) or None,
        pci_address=pci_address(text(fields(gpu.get("bus")).get("bdf") or gpu.get("bdf"))),
        numa_node=whole(fields(gpu.get("numa")).get("node")),
        power_limit_watts=_watts(limit, "socket_power_limit", "socket_power", "current_power") or None,
        min_power_limit_watts=_watts(limit, "min_power_limit", "min_power"),
        max_power_limit_watts=_watts(limit, "max_power_limit", "max_power") or None,
        driver_version=_driver_version(version),
    )


def _driver_version(version: str) -> str:
    """For the kernel's own amdgpu, the tool prints all of /proc/version without its spaces."""
    if version.startswith("Linuxversion"):
        return version.removeprefix("Linuxversion").partition("(")[0]
    return version


def _sample(gpu: Mapping[str, object]) -> Sample:
    temperature, usage, power, ecc, throttle = (
        fields(gpu.get(name)) for name in ("temperature", "usage", "power", "ecc", "throttle")
    )
    return Sample(
        # An MI300 has no edge sensor.
        temperature_celsius=first_known(*map(celsius, _values(temperature, "edge", "hotspot"))),
        utilization_percent=first_known(*map(whole, _values(usage, "gfx_activity", "gfx_usage"))),
        memory_used_mib=mebibytes(fields(gpu.get("mem_usage")).get("used_vram"), bare_unit="MB"),
        power_watts=_watts(power, "socket_power", "current_socket_power", "average_socket_power"),
        throttles=frozenset(kind for key, kind in _THROTTLES.items() if text(throttle.get(key)) == "ACTIVE"),
        corrected_ecc_errors=counter(first_known(*_values(ecc, "total_correctable_count", "correctable"))),
        uncorrected_ecc_errors=counter(first_known(*_values(ecc, "total_uncorrectable_count", "uncorrectable"))),
    )


def _values(section: Mapping[str, object], *keys: str) -> list[object]:
    return [section.get(key) for key in keys]


def _watts(section: Mapping[str, object], *keys: str) -> int | None:
    return first_known(*map(watts, _values(section, *keys)))
