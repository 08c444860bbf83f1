"""The fabric, the driver's recovery action, links and RDMA ports, on real node processes and the NVML double."""

import pynvml
import pytest

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, ALLOCATION_STATE_RELEASING
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED, HEALTH_UNHEALTHY, HEALTH_UNKNOWN
from rackwise_node.monitor.rdma import RdmaPorts, ports_file
from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import GpuHost
from tests.processes import eventually

ON_A_FABRIC = (0xAB, 7, 0, 0)


@pytest.fixture(scope="module")
def gpus():
    return [Gpu(memory_mib=2000, fabric=ON_A_FABRIC, nvlinks=("switch",) * 2, link_recoveries=5)] * 2


def host_faults(host):
    return host.client.get_node(host.name).host_faults


def test_a_node_reports_its_nvlink_domain_and_its_version(host):
    node = host.client.get_node(host.name)
    assert node.labels["nvlink-domain"] == "abababab-abab-abab-abab-abababababab.7"
    assert node.version
    assert node.version in host.run("nodes").stdout


def test_without_fabric_manager_the_host_is_marked_and_clears_by_itself(host):
    host.double.update_host(fabric_is_down=True)
    eventually(lambda: host_faults(host))
    assert [host.device_once(slot, HEALTH_UNHEALTHY).fault_id for slot in (0, 1)] == ["", ""]
    assert "nvidia-fabricmanager" in host.run("nodes").stdout
    assert "nvidia-fabricmanager" in host.run("checks", "run", host.uuids[0], "--timeout", "0.1s").stdout
    host.double.update_host(fabric_is_down=False)
    eventually(lambda: host.device(0).last_check.id)
    host.hold("j", 0, 1)
    assert not host_faults(host)


@pytest.mark.parametrize(
    ("change", "health", "words"),
    [
        ({"fabric": (0xAB, 7, 0, 0b10_10_01)}, HEALTH_UNHEALTHY, "bandwidth is degraded"),
        ({"fabric": (0xAB, 7, 999, 0)}, HEALTH_UNHEALTHY, "could not join"),
        ({"recovery": 1}, HEALTH_QUARANTINED, "asks for a reset"),
        ({"recovery": 3}, HEALTH_UNHEALTHY, "waits for its peers"),
        ({"pcie_lanes": 8}, HEALTH_QUARANTINED, "from 16 lanes to 8"),
    ],
)
def test_a_fault_of_one_card_leaves_the_other_in_service(host, gpus, change, health, words):
    host.double.update(0, **change)
    try:
        assert words in host.device_once(0, health).health_reason
        assert (host.device(1).health, host_faults(host)) == (HEALTH_HEALTHY, [])
    finally:
        host.double.update(0, **{key: getattr(gpus[0], key) for key in change})


def test_a_link_that_narrows_to_save_power_is_no_fault(host):
    host.double.update(0, pcie_lanes=1, pstate=8)
    for _ in range(2):
        host.two_more_samples(0)
    assert host.device(0).health == HEALTH_HEALTHY
    host.double.update(0, pcie_lanes=16, pstate=0)


def test_new_nvlink_errors_take_a_card_out_for_a_while(host):
    def reasons():
        return [change.node.devices[0].health_reason for change in host.client.list_node_history(host.name)]

    host.double.update(0, link_recoveries=6)
    eventually(lambda: reasons()[-2:] == ["an NVLink had errors, and had to be retrained", ""])


def test_a_wish_for_a_reboot_marks_the_host(host):
    host.double.update(0, recovery=2)
    assert "asks for a reboot" in host.device_once(1, HEALTH_UNHEALTHY).health_reason
    host.double.update(0, recovery=0)


@pytest.mark.slow
def test_a_card_whose_xids_cannot_be_watched_has_unknown_health_until_they_can(tmp_path):
    with GpuHost(tmp_path, [Gpu()]) as host:
        host.double.update_host(errors={"nvmlEventSetCreate": pynvml.NVML_ERROR_MEMORY})
        assert "XIDs cannot be watched" in host.start().device_once(0, HEALTH_UNKNOWN).health_reason
        host.double.update_host(errors={})
        host.device_once(0, HEALTH_HEALTHY)
        host.double.update_host(errors={"nvmlEventSetWait_v2": pynvml.NVML_ERROR_UNKNOWN})
        assert "XIDs cannot be read" in host.device_once(0, HEALTH_UNKNOWN).health_reason


@pytest.mark.slow
def test_where_only_error_802_shows_a_missing_fabric_no_card_is_quarantined_or_left_unscrubbed(tmp_path):
    with GpuHost(tmp_path, [Gpu(memory_mib=2000, nvlinks=("switch",))] * 2) as host:
        host.double.update_host(fabric_is_down=True)
        host.start()
        assert all(change.node.host_faults for change in host.client.list_node_history(host.name))
        host.double.update_host(fabric_is_down=False)
        held = host.hold("j", 0)
        host.client.prepare_shard(held)
        zeroed_mib = host.double.zeroed_mib(0)
        host.double.update_host(fabric_is_down=True)
        host.client.release(held)
        assert "the system is not ready" in host.device_once(1, HEALTH_UNHEALTHY).health_reason
        assert (host.client.get_allocation(held).state, host.device(0).fault_id) == (ALLOCATION_STATE_RELEASING, "")
        host.double.update_host(fabric_is_down=False)
        host.allocation_once(held, lambda now: now.state == ALLOCATION_STATE_RELEASED)
        assert host.double.zeroed_mib(0) > zeroed_mib
        host.hold("next", 0, 1)


async def test_only_rdma_ports_that_have_been_up_or_are_listed_count(tmp_path):
    def set_port(name, state):
        (folder := tmp_path / f"sys/class/infiniband/{name}/ports/1").mkdir(parents=True, exist_ok=True)
        (folder / "state").write_text(f"{state}\n")

    async def fault(wanted=None):
        ports = RdmaPorts(tmp_path, wanted, ports_file(tmp_path / "ports.json"))
        await ports.read()
        return ports.fault

    for name, state in (("mlx5_0", "4: ACTIVE"), ("mlx5_1", "1: DOWN"), ("mlx5_9", "4: ACTIVE")):
        set_port(name, state)
    (tmp_path / "sys/class/infiniband/mlx5_9/device/physfn").mkdir(parents=True)
    assert await fault() == ""
    set_port("mlx5_0", "2: INIT")
    set_port("mlx5_9", "1: DOWN")
    assert await fault() == "RDMA port mlx5_0:1 is init"
    assert await fault(["mlx5_1:1", "mlx5_2:1"]) == "RDMA port mlx5_1:1 is down, RDMA port mlx5_2:1 is missing"
    assert await fault([]) == ""
