"""Checks on a real card. They only read, and take memory for a moment: no setting is ever changed."""

import subprocess

import pytest

from rackwise_node.backends.interface import BackendError, Outcome
from rackwise_node.backends.nvidia.backend import NvidiaBackend
from rackwise_node.backends.nvidia.smi_source import SmiSource
from tests.node.backends.nvidia_process import NvidiaProcess
from tests.programs import require_program

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def backend():
    process = NvidiaProcess({})
    yield process
    process.close()
    process.stop()


@pytest.fixture(scope="module")
def devices(backend):
    probe = backend.probe()
    if probe.outcome is not Outcome.FOUND:
        pytest.skip(f"needs an NVIDIA card: {probe.detail}")
    assert probe.source == "NVML", probe.detail
    return probe.devices


def test_facts_are_plausible(devices):
    assert len({device.uuid for device in devices}) == len(devices)
    for device in devices:
        assert device.uuid.startswith("GPU-")
        assert all((device.model, device.driver_version, device.cuda_version, device.pci_address))
        if device.memory_mib is not None:
            assert (device.reserved_memory_mib or 0) < device.memory_mib < 2**20
        if device.power_limit_watts is not None and device.max_power_limit_watts is not None:
            assert device.power_limit_watts <= device.max_power_limit_watts < 5000


def test_readings_are_plausible(backend, devices):
    for device in devices:
        sample = backend.sample(device.uuid)
        assert 0 < sample.temperature_celsius < 120
        assert 0 <= (sample.utilization_percent or 0) <= 100
        assert (sample.memory_used_mib or 0) <= (device.memory_mib or 0)
        assert (sample.power_watts or 0) < 5000


def test_nvidia_smi_agrees_with_nvml(devices):
    require_program("nvidia-smi")
    listed = {device.uuid: device for device in SmiSource().probe().devices}
    assert listed.keys() == {device.uuid for device in devices}
    for device in devices:
        other = listed[device.uuid]
        assert (other.model, other.pci_address) == (device.model, device.pci_address)
        assert other.memory_mib == pytest.approx(device.memory_mib, abs=1)
        assert other.power_limit_watts == device.power_limit_watts


def test_a_small_allocation_holds_its_pattern_and_is_freed_once(backend, devices):
    whole_cards = [device for device in devices if not (device.mig and device.mig.enabled)]
    if not whole_cards:
        pytest.skip("needs a card that is not in MIG mode")
    handle = backend.allocate_memory(whole_cards[0].uuid, 16)
    backend.free_memory(handle)
    with pytest.raises(BackendError, match="no device memory is held"):
        backend.free_memory(handle)


def test_the_self_test_passes(devices):
    result = subprocess.run([*NvidiaBackend.self_test, devices[0].uuid], capture_output=True, text=True, timeout=120)
    assert (result.returncode, "held two patterns" in result.stdout) == (0, True), result.stdout + result.stderr
