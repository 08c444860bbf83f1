import json
from pathlib import Path

import pynvml
import pytest

from rackwise_cli.dispatch import dispatch
from tests.node.backends.nvml_double import Gpu, NvmlDouble
from tests.node.gpu_host import hardware_environment
from tests.processes import run_rackwise
from tests.public_data import public_data

XML = Path(__file__).parents[2] / "node" / "backends" / "outputs" / "nvidia-smi-new.xml"
KINDS = ("nvidia-smi-xml", "proc-information", "rocm-smi", "amd-smi", "xpu-smi", "system-profiler")


def detect(double, folder, *flags):
    return run_rackwise("detect", *flags, environment=hardware_environment(double, folder))


def test_the_hosts_cards_are_listed_with_each_vendors_outcome(tmp_path):
    double = NvmlDouble(tmp_path, [Gpu(), Gpu(name="Tesla T4", memory_mib=None)])
    table = detect(double, tmp_path).stdout.splitlines()
    assert all(cell in table[1] for cell in (double.uuids[0], "NVIDIA H100 80GB HBM3", "81559 MiB"))
    assert "nvidia: found by NVML" in table
    detection = json.loads(detect(double, tmp_path, "-o", "json").stdout)
    assert [device.get("memoryMib") for device in detection["devices"]] == ["81559", None]
    assert [probe["vendor"] for probe in detection["probes"]] == ["nvidia", "amd", "intel", "apple"]


def test_no_devices_is_an_answer(tmp_path):
    result = detect(NvmlDouble(tmp_path, []), tmp_path)
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, "No GPU was found.")


def test_a_failed_probe_is_an_error_with_its_cause(tmp_path):
    double = NvmlDouble(tmp_path, [Gpu()])
    double.update_host(errors={"nvmlInitWithFlags": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH})
    result = detect(double, tmp_path)
    # On a host with a real driver, /proc lists its cards in place of NVML.
    assert result.returncode == (1 if "No GPU was found." in result.stdout else 0)
    assert "does not match the loaded driver" in result.stdout


@pytest.mark.parametrize(
    "content",
    [
        XML.read_text()[:900],
        '{"name": "some other program"}',
        '<!DOCTYPE a [<!ENTITY b "c">]><nvidia_smi_log>&b;',
        None,
    ],
    ids=["truncated", "foreign", "entities", "absent"],
)
def test_an_unusable_file_is_bad_input(tmp_path, content):
    if content is not None:
        (tmp_path / "saved.txt").write_text(content)
    result = run_rackwise("detect", "--from", tmp_path / "saved.txt", "-o", "json")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ")
    assert "saved.txt" in result.stderr


def in_expected_terms(device):
    mig = device.get("mig")
    return {
        "model": device.get("model"),
        "uuid": None if device["uuid"].startswith(f"{device['vendor']}-") else device["uuid"],
        "memory_mib": device.get("memoryMib") and int(device["memoryMib"]),
        "power_limit_w": device.get("powerLimitWatts"),
        "pci": device.get("pciAddress"),
        "cores": device.get("computeUnits"),
        "mig_enabled": None if mig is None else mig.get("enabled", False),
        "mig_instances": [
            {"gi": instance.get("gpuInstanceId", 0), "ci": index, "memory_mib": int(instance["memoryMib"])}
            for instance in (mig or {}).get("instances", ())
            for index in range(instance["computeInstances"])
        ],
    }


@pytest.mark.parametrize("kind", KINDS)
def test_every_capture_gives_its_expected_facts_as_json(kind, capsys):
    all_expected = json.loads(public_data("captures/expected.json").read_text())
    paths = sorted(public_data(f"captures/{kind}").iterdir())
    assert paths
    for path in paths:
        expected = all_expected[f"{kind}/{path.name}"]
        status = dispatch(["detect", "--from", str(path), "-o", "json"])
        devices = json.loads(capsys.readouterr().out)["devices"]
        assert (status, len(devices)) == (0, expected["gpu_count"]), path.name
        for device, gpu in zip(devices, expected["gpus"], strict=True):
            wanted = {key: value for key, value in gpu.items() if key not in ("minor", "key", "util_pct")}
            if "pci" in wanted:
                wanted["pci"] = wanted["pci"].lower()[-len("0000:00:00.0") :]
            assert {key: in_expected_terms(device)[key] for key in wanted} == wanted, path.name
            assert device.get("driverVersion") == expected.get("driver", device.get("driverVersion")), path.name
