"""The parsers on output from real hosts, which is public data and not part of the repository."""

import json

import pytest

from rackwise_node.backends.amd import rocm_smi
from rackwise_node.backends.nvidia import smi_xml
from rackwise_node.backends.saved_output import SavedOutputError, read_saved_output
from tests.public_data import public_data

VENDORS = {
    "nvidia-smi-xml": "nvidia",
    "proc-information": "nvidia",
    "rocm-smi": "amd",
    "amd-smi": "amd",
    "xpu-smi": "intel",
    "system-profiler": "apple",
}


def captures(kind):
    """Each capture of a kind, with its expected facts."""
    expected = json.loads(public_data("captures/expected.json").read_text())
    paths = sorted(public_data(f"captures/{kind}").iterdir())
    assert paths
    return [(path, expected[f"{kind}/{path.name}"]) for path in paths]


def in_expected_terms(device):
    instances = device.mig.instances if device.mig else ()
    return {
        "model": device.model or None,
        "uuid": None if device.uuid.startswith(f"{device.vendor}-") else device.uuid,
        "memory_mib": device.memory_mib,
        "power_limit_w": device.power_limit_watts,
        "pci": device.pci_address,
        "cores": device.compute_units,
        "mig_enabled": device.mig and device.mig.enabled,
        "mig_instances": [
            {"gi": instance.gpu_instance_id, "ci": index, "memory_mib": instance.memory_mib}
            for instance in instances
            for index in range(instance.compute_instances)
        ],
    }


@pytest.mark.parametrize("kind", VENDORS)
def test_every_capture_gives_its_expected_facts(kind):
    for path, expected in captures(kind):
        probe = read_saved_output(path)
        assert (probe.vendor, len(probe.devices)) == (VENDORS[kind], expected["gpu_count"]), path.name
        for device, gpu in zip(probe.devices, expected["gpus"], strict=True):
            wanted = {key: value for key, value in gpu.items() if key not in ("minor", "key", "util_pct")}
            if "pci" in wanted:
                wanted["pci"] = wanted["pci"].lower()[-len("0000:00:00.0") :]
            found = in_expected_terms(device)
            assert {key: found[key] for key in wanted} == wanted, path.name
            if "driver" in expected:
                assert (device.driver_version or None) == expected["driver"], path.name


def test_every_nvidia_smi_capture_gives_readings():
    for path, expected in captures("nvidia-smi-xml"):
        for sample, gpu in zip(smi_xml.parse_samples(path.read_text()), expected["gpus"], strict=True):
            assert sample.utilization_percent == gpu["util_pct"], path.name
            assert 10 < sample.temperature_celsius < 90, path.name
            assert sample.memory_used_mib <= gpu["memory_mib"], path.name
            assert (sample.power_watts is None) == (gpu["power_limit_w"] is None), path.name


def test_every_rocm_smi_capture_gives_readings():
    for path, expected in captures("rocm-smi"):
        samples = rocm_smi.parse_samples(path.read_text(), "host").values()
        for sample, gpu in zip(samples, expected["gpus"], strict=True):
            assert 0 <= sample.utilization_percent <= 100, path.name
            assert 0 < sample.memory_used_mib <= gpu["memory_mib"], path.name


@pytest.mark.parametrize("kind", ["kernel-log", "nvidia-smi-mig", "nvidia-smi-text", "nvidia-smi-topo"])
def test_captures_of_other_kinds_are_refused(kind):
    for path, _ in captures(kind):
        with pytest.raises(SavedOutputError, match="nvidia-smi -q -x"):
            read_saved_output(path)
