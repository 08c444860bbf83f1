import hashlib
import json

import pytest

from rackwise_node.backends.device_ids import host_identity
from rackwise_node.backends.facts import DeviceFacts, Link, LinkKind, Sample
from rackwise_node.backends.intel import xpu_smi
from rackwise_node.backends.intel.backend import IntelBackend
from rackwise_node.backends.interface import BackendError, Outcome
from tests.node.backends.stand_in_tools import output

HOST = hashlib.sha256(f"rackwise:{host_identity()}".encode()).hexdigest()[:12]
FIRST, SECOND = f"intel-{HOST}-d0d0:29:00.0", f"intel-{HOST}-d0d0:3a:00.0"


def metrics(**values):
    return [{"metrics_type": f"XPUM_STATS_{name}", "value": value} for name, value in values.items()]


@pytest.fixture
def backend(tools):
    paths = [(0, 0, "MDF"), (0, 2, "SYS"), (0, 2, "XL"), (0, 2, "XL"), (2, 0, "NODE"), (0, None, "NODE")]
    keys = ("local_device_id", "remote_device_id", "link_type")
    topology = {"topo_list": [dict(zip(keys, path, strict=True)) for path in paths]}
    tools.answer("xpu-smi", "discovery -j", output("xpu-smi-discovery.json"))
    tools.answer("xpu-smi", "discovery -d 0 -j", output("xpu-smi-details.json"))
    tools.answer("xpu-smi", "topology -m -j", json.dumps(topology))
    return IntelBackend()


def test_cards_come_with_their_details_and_links_and_without_their_virtual_functions(backend):
    first, second = backend.probe().devices
    assert first == DeviceFacts(
        uuid=FIRST,
        vendor="intel",
        model="Intel(R) Data Center GPU Max 1550",
        memory_mib=131072,
        compute_units=1024,
        pci_address="d0d0:29:00.0",
        driver_version="I915_24.1.11",
        runtimes=("level-zero", "opencl"),
        links=(Link(SECOND, LinkKind.DIRECT, 2),),
    )
    assert (second.uuid, second.memory_mib, second.links) == (SECOND, None, (Link(FIRST, LinkKind.NUMA_NODE),))


def test_a_virtual_machine_has_its_virtual_function():
    listed = output("xpu-smi-discovery.json").replace("physical", "virtual")
    assert len(xpu_smi.parse_facts(listed, "host")) == 3


def test_readings_of_the_whole_card_are_preferred_and_tiles_are_combined(tools, backend):
    stats = {
        "device_id": 0,
        "device_level": metrics(POWER=310.4),
        "tile_level": [
            {"data_list": metrics(POWER=120, GPU_CORE_TEMPERATURE=55, GPU_UTILIZATION=90, MEMORY_USED=100.5)},
            {"data_list": metrics(POWER=130, GPU_CORE_TEMPERATURE=61, GPU_UTILIZATION=10, MEMORY_USED=27.5)},
        ],
    }
    tools.answer("xpu-smi", "stats -d d0d0:29:00.0 -j", json.dumps(stats))
    backend.probe()
    assert backend.sample(FIRST) == Sample(61, 50, 128, 310)


def test_newer_releases_key_their_readings_by_tile():
    stats = {
        "device_index": 0,
        "power": {"gpu_power_w": {"tile_0": {"avg": 90, "current": 100}, "tile_1": {"current": 50}}},
        "utilization": {"gpu_percent": {"tile_0": 40.0}},
    }
    assert xpu_smi.parse_sample(json.dumps(stats)) == Sample(utilization_percent=40, power_watts=150)


def test_an_error_in_place_of_readings_is_raised(tools, backend):
    tools.answer("xpu-smi", "stats *", '{"error": "device not found"}')
    backend.probe()
    with pytest.raises(BackendError, match="device not found"):
        backend.sample(FIRST)
    with pytest.raises(BackendError, match="no probe has found"):
        backend.sample("other")


def test_no_tool_no_cards_and_no_driver_are_three_outcomes(tools):
    assert IntelBackend().probe().outcome is Outcome.NO_TOOLCHAIN
    for empty in ("[]", "null"):
        tools.answer("xpu-smi", "*", f'{{"device_list": {empty}}}')
        assert IntelBackend().probe().outcome is Outcome.NO_DEVICES
    tools.answer("xpu-smi", "*", '{"error": "Level Zero Initialization Error"}')
    probe = IntelBackend().probe()
    assert probe.outcome is Outcome.FAILED
    assert "Level Zero" in probe.detail


@pytest.mark.parametrize(
    ("path", "kind"), [("PIX", LinkKind.PCIE_SWITCH), ("PXB", LinkKind.PCIE_SWITCHES), ("PHB", LinkKind.HOST_BRIDGE)]
)
def test_cards_below_one_switch_or_bridge_are_linked(tools, backend, path, kind):
    paths = [{"local_device_id": 0, "remote_device_id": 2, "link_type": each} for each in ("SYS", path)]
    tools.answer("xpu-smi", "topology -m -j", json.dumps({"topo_list": paths}))
    assert backend.probe().devices[0].links == (Link(SECOND, kind),)
