import json

import pytest

from rackwise_node.backends.amd import amd_smi, rocm_smi
from rackwise_node.backends.amd.backend import AmdBackend
from rackwise_node.backends.amd.identifiers import gfx_target
from rackwise_node.backends.facts import DeviceFacts, Link, LinkKind, Sample, Throttle
from rackwise_node.backends.interface import BackendError, DeviceLostError, Outcome, UnsupportedError
from tests.node.backends.stand_in_tools import output

STATIC, METRIC, ROCM = map(output, ("amd-smi-static.json", "amd-smi-metric.json", "rocm-smi.json"))
SERIAL = "0xa1b2c3d4e5f6071"


@pytest.fixture
def amd_tools(tools):
    links = [{"gpu": 0, "link_type": "SELF"}, {"gpu": 1, "link_type": "XGMI"}]
    tools.answer("amd-smi", "static --json", STATIC)
    tools.answer("amd-smi", "metric --json", METRIC)
    tools.answer("amd-smi", "topology --json", json.dumps([{"gpu": 0, "links": links}]))
    tools.answer("rocm-smi", "*--json", f"WARNING: AMD GPU device(s) is/are in a low-power state\n\n{ROCM}")
    return tools


def test_amd_smi_gives_facts_and_links(amd_tools):
    probe = AmdBackend().probe()
    first, second = probe.devices
    assert probe.source == "amd-smi"
    assert first == DeviceFacts(
        uuid=SERIAL,
        vendor="amd",
        model="AMD Instinct MI300X",
        architecture="gfx942",
        memory_mib=196592,
        compute_units=304,
        pci_address="d0d0:05:00.0",
        numa_node=0,
        power_limit_watts=600,
        min_power_limit_watts=100,
        max_power_limit_watts=750,
        driver_version="6.12.12",
        runtimes=("rocm",),
        links=(Link(second.uuid, LinkKind.DIRECT, 1),),
    )
    links = (Link(SERIAL, LinkKind.DIRECT, 1),)
    assert second == DeviceFacts(
        second.uuid, "amd", "AMD Instinct MI300X OAM", pci_address="d0d0:85:00.0", links=links, runtimes=("rocm",)
    )


def test_amd_smi_gives_readings(amd_tools):
    backend = AmdBackend()
    first, second = (backend.sample(device.uuid) for device in backend.probe().devices)
    assert first == Sample(
        temperature_celsius=78,
        utilization_percent=93,
        memory_used_mib=120000,
        power_watts=571,
        throttles=frozenset({Throttle.THERMAL}),
        corrected_ecc_errors=6,
        uncorrected_ecc_errors=0,
    )
    assert second == Sample(temperature_celsius=40)
    with pytest.raises(UnsupportedError):
        backend.processes(SERIAL)


def test_when_a_card_goes_its_neighbours_readings_are_not_taken_for_its_own(amd_tools):
    backend = AmdBackend()
    _, second = backend.probe().devices
    amd_tools.answer("amd-smi", "static --json", json.dumps([json.loads(STATIC)["gpu_data"][1] | {"gpu": 0}]))
    amd_tools.answer("amd-smi", "metric --json", json.dumps([json.loads(METRIC)[1] | {"gpu": 0}]))
    with pytest.raises(DeviceLostError):
        backend.sample(SERIAL)
    assert backend.sample(second.uuid).temperature_celsius == 40


@pytest.mark.parametrize("wrap", [lambda gpu: gpu, lambda gpu: [gpu], lambda gpu: [{"cpu": 0}, gpu]])
def test_older_amd_smi_has_plain_numbers_and_no_wrapper(wrap):
    gpu = {"gpu": 0, "vram": {"vram_size_mb": 65520}, "limit": {"max_power": "300 W", "current_power": 250}}
    [device] = amd_smi.parse_facts(json.dumps(wrap(gpu)), "host").values()
    assert (device.memory_mib, device.power_limit_watts, device.max_power_limit_watts) == (65520, 250, 300)


def test_rocm_smi_answers_when_amd_smi_fails_and_the_card_keeps_its_id(amd_tools):
    amd_tools.answer("amd-smi", "static --json", stderr="ModuleNotFoundError: amdsmi", status=1)
    backend = AmdBackend()
    probe = backend.probe()
    first, second, third = probe.devices
    assert probe.source == "rocm-smi"
    assert "ModuleNotFoundError" in probe.detail
    assert first == DeviceFacts(
        uuid=SERIAL,
        vendor="amd",
        model="Instinct MI250X",
        architecture="gfx90a",
        memory_mib=65520,
        pci_address="d0d0:c1:00.0",
        numa_node=0,
        power_limit_watts=560,
        driver_version="6.8.5",
        runtimes=("rocm",),
        links=(Link(second.uuid, LinkKind.DIRECT, 1), Link(third.uuid, LinkKind.SYSTEM)),
    )
    assert second.model == third.model == "Instinct MI250X"
    assert third.uuid.endswith("-d0d0:d1:00.0")
    assert backend.sample(SERIAL) == Sample(41, 12, 1024, power_watts=91, power_limit_watts=560)
    assert backend.sample(third.uuid) == Sample(temperature_celsius=52)


def test_no_tools_no_cards_and_no_driver_are_three_outcomes(tools):
    assert AmdBackend().probe().outcome is Outcome.NO_TOOLCHAIN
    tools.answer("rocm-smi", "*", stderr="WARNING: No AMD GPUs specified\n")
    assert AmdBackend().probe().outcome is Outcome.NO_DEVICES
    tools.answer("rocm-smi", "*", stderr="ERROR:root:Driver not initialized (amdgpu not found in modules)\n")
    probe = AmdBackend().probe()
    assert probe.outcome is Outcome.FAILED
    assert "Driver not initialized" in probe.detail


def test_seeing_nothing_after_a_failure_is_still_a_failure(tools):
    tools.answer("amd-smi", "*", '{"error": "Permission denied", "code": -10}')
    tools.answer("rocm-smi", "*", stderr="WARNING: No AMD GPUs specified\n")
    backend = AmdBackend()
    probe = backend.probe()
    assert probe.outcome is Outcome.FAILED
    assert "Permission denied" in probe.detail
    with pytest.raises(BackendError, match="no probe has found"):
        backend.sample(SERIAL)


def test_the_tools_are_found_in_rocms_own_folder(amd_tools, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setenv("ROCM_PATH", str(amd_tools.folder.parent))
    assert AmdBackend().probe().outcome is Outcome.FOUND


def test_gfx_targets_are_spelt_as_compilers_spell_them():
    printed = ["gfx9010", "gfx9402", "gfx11001", "gfx1100", "gfx908", "N/A"]
    assert list(map(gfx_target, printed)) == ["gfx90a", "gfx942", "gfx1101", "gfx1100", "gfx908", ""]


@pytest.mark.parametrize(
    ("market_name", "device_id", "board", "model"),
    [
        ("AMD Radeon Graphics", "0x74A1", "N/A", "AMD Instinct MI300X"),
        ("AMD Radeon Graphics", "0x74a5", "Aqua Vanjaram", "AMD Instinct MI325X"),
        ("AMD Radeon Graphics", "N/A", "AMD Instinct MI300X OAM", "AMD Instinct MI300X OAM"),
        ("AMD Radeon Graphics", "0x164e", "N/A", "AMD Radeon Graphics"),
        ("0x74a1", "N/A", "N/A", "AMD Instinct MI300X"),
        ("Instinct MI300X", "0x74a1", "N/A", "Instinct MI300X"),
    ],
)
def test_a_card_without_a_name_of_its_own_is_known_by_its_id_or_its_board(market_name, device_id, board, model):
    gpu = {"gpu": 0, "asic": {"market_name": market_name, "device_id": device_id}, "board": {"product_name": board}}
    assert amd_smi.parse_facts(json.dumps([gpu]), "host")[0].model == model
    card = {"Card Series": market_name, "Device ID": device_id, "Device Name": board}
    assert rocm_smi.parse_facts(json.dumps({"card0": card}), "host")[0].model == model


@pytest.mark.parametrize(
    ("temperature", "power", "memory", "expected"),
    [
        ("45 °C", "0.7 kW", "1 TB", (45, 700, 2**20)),
        ("113 F", "700000000 µW", "1048576 Bytes", (45, 700, 1)),
        ({"value": 45000, "unit": "mC"}, "700 Watts", "1 TiB", (45, 700, 2**20)),
        ("318 K", "700 J", "3 pages", (45, None, None)),
        ("45 %", 700, 3, (None, 700, 3)),
    ],
)
def test_another_unit_is_converted_or_else_unknown(temperature, power, memory, expected):
    sections = {"temperature": {"edge": temperature}, "power": {"socket_power": power}}
    sample = amd_smi.parse_samples(json.dumps([{"gpu": 0, **sections, "mem_usage": {"used_vram": memory}}]))[0]
    assert (sample.temperature_celsius, sample.power_watts, sample.memory_used_mib) == expected
