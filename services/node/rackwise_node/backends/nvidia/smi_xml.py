"""Parses `nvidia-smi -q -x`, in every schema that drivers have used."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from rackwise_node.backends.device_ids import pci_address, with_stable_ids
from rackwise_node.backends.facts import DeviceFacts, GpuProcess, Mig, MigInstance, Sample, Throttle
from rackwise_node.backends.tool_output import (
    OutputError,
    celsius,
    counter,
    first_known,
    known_sum,
    mebibytes,
    text,
    watts,
    whole,
)

_START = re.compile(r"<\?xml|<!DOCTYPE|<nvidia_smi_log")
_END = re.compile(r"</nvidia_smi_log\s*>|<nvidia_smi_log\s*/>")
# A name is a path, so it has up to 4,096 bytes. It may hold its own closing tag, so what follows that must fit too.
_PROCESS_NAME = re.compile(
    r"<process_name>.{0,4096}?</process_name>(?=\s*(<used_memory>[^<]*</used_memory>\s*)?</process_info>)", re.DOTALL
)
_THROTTLES = {
    "hw_slowdown": Throttle.HARDWARE_SLOWDOWN,
    "hw_thermal_slowdown": Throttle.HARDWARE_SLOWDOWN,
    "hw_power_brake_slowdown": Throttle.HARDWARE_SLOWDOWN,
    "sw_thermal_slowdown": Throttle.THERMAL,
}
_YES_OR_NO = {"yes": True, "no": False}


def parse_facts(output: str, host: str) -> tuple[DeviceFacts, ...]:
    log = _load(output)
    return with_stable_ids([_facts(gpu, log) for gpu in log.findall("gpu")], host)


def parse_samples(output: str) -> tuple[Sample, ...]:
    return tuple(_sample(gpu) for gpu in _load(output).findall("gpu"))


def without_process_names(output: str) -> str:
    """Any user picks these names, and nvidia-smi prints their bytes as they are."""
    return _PROCESS_NAME.sub("", output)


def _load(output: str) -> Element:
    output = without_process_names(output)
    start, end = _START.search(output), _END.search(output)
    if start is None or "nvidia_smi_log" not in output:
        raise OutputError("it is not nvidia-smi's XML")
    if end is None:
        raise OutputError("the XML is cut short: it has no </nvidia_smi_log>")
    if "<nvidia_smi_log" in output[end.end() :]:
        raise OutputError("it holds more than one XML document")
    try:
        log: Element = ElementTree.fromstring(output[start.start() : end.end()])
    except DefusedXmlException:
        raise OutputError("the XML declares entities, which nvidia-smi never does") from None
    except ParseError as error:
        line = error.position[0] + output.count("\n", 0, start.start())
        raise OutputError(f"the XML is damaged at line {line} ({str(error).partition(':')[0]})") from None
    if log.tag != "nvidia_smi_log":
        raise OutputError("it is not nvidia-smi's XML")
    return log


def _find(element: Element, *paths: str) -> str:
    """The first of these that has a value."""
    return next((value for path in paths if (value := text(element.findtext(path)))), "")


def _power(gpu: Element, *names: str) -> int | None:
    """The section was renamed near driver 535. The module's section covers a CPU too, so it is not read."""
    sections = ("gpu_power_readings", "power_readings")
    return watts(_find(gpu, *(f"{section}/{name}" for section in sections for name in names)))


def _power_limit(gpu: Element) -> int | None:
    return _power(gpu, "current_power_limit", "enforced_power_limit", "power_limit") or None


def _facts(gpu: Element, log: Element) -> DeviceFacts:
    architecture = _find(gpu, "product_architecture")
    on_windows = bool(_find(gpu, "driver_model/current_dm"))
    return DeviceFacts(
        uuid=_find(gpu, "uuid"),
        vendor="nvidia",
        model=_find(gpu, "product_name"),
        architecture=architecture,
        memory_mib=mebibytes(_find(gpu, "fb_memory_usage/total", "memory_usage/total")) or None,
        reserved_memory_mib=mebibytes(_find(gpu, "fb_memory_usage/reserved")),
        pci_address=pci_address(_find(gpu, "pci/pci_bus_id")) or pci_address(gpu.get("id", "")),
        power_limit_watts=_power_limit(gpu),
        min_power_limit_watts=_power(gpu, "min_power_limit"),
        max_power_limit_watts=_power(gpu, "max_power_limit") or None,
        driver_version=_find(log, "kmd_version", "driver_version"),
        cuda_version=_find(log, "cuda_umd_version", "cuda_version"),
        # The XML has no compute capability, and only some Kepler cards have MPS.
        supports_mps=architecture not in ("", "Kepler") and not on_windows,
        mig=_mig(gpu),
    )


def _mig(gpu: Element) -> Mig | None:
    mode = _find(gpu, "mig_mode/current_mig").lower()
    if mode not in ("enabled", "disabled"):
        return None
    by_instance: dict[int, list[Element]] = defaultdict(list)
    for device in gpu.findall("mig_devices/mig_device"):
        if (instance_id := whole(device.findtext("gpu_instance_id"))) is not None:
            by_instance[instance_id].append(device)
    instances = tuple(
        MigInstance(
            instance_id,
            # Compute instances share their GPU instance's memory, and each shows all of it.
            memory_mib=mebibytes(devices[0].findtext("fb_memory_usage/total")),
            device_uuids=tuple(uuid for device in devices if (uuid := _find(device, "uuid"))),
            compute_instances=len(devices),
        )
        for instance_id, devices in sorted(by_instance.items())
    )
    return Mig(mode == "enabled", instances=instances)


def _sample(gpu: Element) -> Sample:
    rows = (whole(gpu.findtext(f"remapped_rows/remapped_row_{cause}")) for cause in ("corr", "unc"))
    return Sample(
        temperature_celsius=celsius(gpu.findtext("temperature/gpu_temp")),
        utilization_percent=whole(gpu.findtext("utilization/gpu_util")),
        memory_used_mib=mebibytes(_find(gpu, "fb_memory_usage/used", "memory_usage/used")),
        power_watts=_power(gpu, "power_draw", "average_power_draw", "instant_power_draw"),
        power_limit_watts=_power_limit(gpu),
        throttles=frozenset(
            throttle
            for reason, throttle in _THROTTLES.items()
            for kind in ("event", "throttle")
            if _find(gpu, f"clocks_{kind}_reasons/clocks_{kind}_reason_{reason}") == "Active"
        ),
        corrected_ecc_errors=_ecc_errors(gpu, "correctable", "single_bit"),
        uncorrected_ecc_errors=_ecc_errors(gpu, "uncorrectable", "double_bit"),
        remapped_rows=known_sum(rows),
        row_remap_pending=_YES_OR_NO.get(_find(gpu, "remapped_rows/remapped_row_pending").lower()),
        row_remap_failed=_YES_OR_NO.get(_find(gpu, "remapped_rows/remapped_row_failure").lower()),
        processes=_processes(gpu),
    )


def _ecc_errors(gpu: Element, kind: str, kind_on_old_drivers: str) -> int | None:
    by_place = (counter(count.text) for count in gpu.findall("ecc_errors/volatile/*") if kind in count.tag.split("_"))
    total = counter(gpu.findtext(f"ecc_errors/volatile/{kind_on_old_drivers}/total"))
    return first_known(known_sum(by_place), total)


def _processes(gpu: Element) -> tuple[GpuProcess, ...] | None:
    section = first_known(gpu.find("processes"), gpu.find("compute_processes"))
    # Words in place of a list, such as "N/A" or "Insufficient Permissions", mean that there is none to have.
    if section is None or (section.text or "").strip() not in ("", "None"):
        return None
    sizes: dict[int, list[int | None]] = defaultdict(list)
    for process in section.findall("process_info"):
        pid = whole(process.findtext("pid"))
        if pid is not None and _find(process, "type") != "G":  # Graphics only, such as a desktop.
            sizes[pid].append(mebibytes(process.findtext("used_memory")))
    return tuple(GpuProcess(pid, known_sum(sizes[pid])) for pid in sorted(sizes))
