"""Readings and power limits through the real pynvml, against the C double."""

import time

import pynvml
import pytest

from rackwise_node.backends.facts import GpuProcess, Recovery, Sample, Throttle
from rackwise_node.backends.interface import BackendError, DeviceLostError, UnsupportedError
from tests.node.backends.nvml_double import NOT_AVAILABLE, Gpu


@pytest.fixture
def host(nvidia_host):
    """Two cards, already probed, and the id of the first."""
    double, backend = nvidia_host(Gpu(), Gpu())
    backend.probe()
    return double, backend, double.uuids[0]


def test_a_sample_has_every_reading_in_the_right_units(host):
    double, backend, uuid = host
    double.update(0, temperature=71, utilization=98, used_mib=40000, power_watts=512.6)
    double.update(0, corrected_ecc=2**33, uncorrected_ecc=1, rows=(2, 1, 1, 0), processes=[(4242, 39000)])
    assert backend.sample(uuid) == Sample(
        temperature_celsius=71,
        utilization_percent=98,
        memory_used_mib=40000,
        power_watts=513,
        power_limit_watts=700,
        corrected_ecc_errors=2**33,
        uncorrected_ecc_errors=1,
        remapped_rows=3,
        row_remap_pending=True,
        row_remap_failed=False,
        processes=(GpuProcess(4242, 39000),),
        recovery=Recovery.NONE,
        pcie_lanes=16,
        most_pcie_lanes=16,
    )


def test_readings_that_the_card_does_not_give_are_unknown(host):
    double, backend, uuid = host
    unsupported = (
        "temperature memory_mib power_limit_watts throttle corrected_ecc rows processes recovery pstate most_pcie_lanes"
    )
    double.update(0, **dict.fromkeys(unsupported.split()))
    double.update(0, utilization=NOT_AVAILABLE, power_watts=NOT_AVAILABLE, uncorrected_ecc=2**64 - 1)
    assert backend.sample(uuid) == Sample()


def test_only_abnormal_throttling_is_reported_on_new_and_old_drivers(host):
    double, backend, uuid = host
    slowdown, thermal = Throttle.HARDWARE_SLOWDOWN, Throttle.THERMAL
    expected = {0x5: set(), 0x8: {slowdown}, 0x20: {thermal}, 0x40: {slowdown}, 0xA0: {slowdown, thermal}}
    for errors in ({}, {"nvmlDeviceGetCurrentClocksEventReasons": pynvml.NVML_ERROR_FUNCTION_NOT_FOUND}):
        for bits, throttles in expected.items():
            double.update(0, throttle=bits, errors=errors)
            assert backend.sample(uuid).throttles == throttles


def test_xids_arrive_once_in_order_and_only_for_their_card(host):
    double, backend, uuid = host
    double.raise_xid(0, 13)
    double.raise_xid(0, 48)
    backend.probe()
    assert backend.sample(double.uuids[1]).xids == ()
    assert backend.sample(uuid).xids == (13, 48)
    assert backend.sample(uuid).xids == ()


def test_an_xid_is_reported_even_when_it_breaks_the_readings(host):
    double, backend, uuid = host
    double.raise_xid(0, 119)
    double.update(0, errors={"nvmlDeviceGetTemperature": pynvml.NVML_ERROR_UNKNOWN})
    assert backend.sample(uuid) == Sample(xids=(119,))
    with pytest.raises(BackendError, match="nvmlDeviceGetTemperature: Unknown Error"):
        backend.sample(uuid)


def test_a_platform_without_events_still_has_readings(nvidia_host):
    double, backend = nvidia_host(Gpu(errors={"nvmlDeviceRegisterEvents": pynvml.NVML_ERROR_NOT_SUPPORTED}))
    assert f"the XIDs of {double.uuids[0]} cannot be watched" in backend.probe().detail
    double.raise_xid(0, 79)
    sample = backend.sample(double.uuids[0])
    assert (sample.temperature_celsius, sample.xids) == (35, ())


def test_a_card_that_falls_off_the_bus_is_lost_and_its_neighbour_is_not(host):
    double, backend, uuid = host
    double.raise_xid(0, 79)
    double.update(0, lost=True)
    backend.probe()
    with pytest.raises(DeviceLostError, match="after XID 79"):
        backend.sample(uuid)
    with pytest.raises(DeviceLostError):
        backend.processes(uuid)
    assert backend.sample(double.uuids[1]).temperature_celsius == 35


def test_a_hung_card_holds_up_no_other_and_reads_again_afterwards(host):
    double, backend, uuid = host
    double.update(0, hang=True)
    backend.start_and_forget("sample", uuid)
    while not double.has_hung(0):
        time.sleep(0.01)
    assert backend.sample(double.uuids[1]).temperature_celsius == 35
    backend.set_power_limit(double.uuids[1], 300)
    double.update(0, hang=False)
    assert backend.sample(uuid).temperature_celsius == 35


def test_processes_include_mps_clients_and_each_is_listed_once(host):
    double, backend, uuid = host
    double.update(0, processes=[(30, 100), (30, 50), (10, None), (20, 7)], mps_processes=[(20, 7), (40, 9)])
    expected = (GpuProcess(10, None), GpuProcess(20, 7), GpuProcess(30, 150), GpuProcess(40, 9))
    assert backend.processes(uuid) == expected
    double.update(0, processes=[], mps_processes=None)
    assert backend.processes(uuid) == ()


def test_a_driver_too_old_to_list_processes_says_so(host):
    double, backend, uuid = host
    double.update(0, errors={"nvmlDeviceGetComputeRunningProcesses_v3": pynvml.NVML_ERROR_FUNCTION_NOT_FOUND})
    assert backend.sample(uuid).processes is None
    with pytest.raises(UnsupportedError, match="too old"):
        backend.processes(uuid)


def test_a_power_limit_is_set_on_that_card_alone(host):
    double, backend, uuid = host
    backend.set_power_limit(uuid, 450)
    assert [double.power_limit_watts(slot) for slot in (0, 1)] == [450, 700]
    assert backend.sample(uuid).power_limit_watts == 450


def test_a_refused_power_limit_says_why_and_changes_nothing(host):
    double, backend, uuid = host
    for watts in (199, 701, -1, 2**32 // 1000 + 300):
        with pytest.raises(BackendError, match="from 200 to 700 W"):
            backend.set_power_limit(uuid, watts)
    double.update(0, errors={"nvmlDeviceSetPowerManagementLimit": pynvml.NVML_ERROR_NO_PERMISSION})
    with pytest.raises(BackendError, match="needs root"):
        backend.set_power_limit(uuid, 300)
    double.update(0, power_range_watts=None)
    with pytest.raises(UnsupportedError):
        backend.set_power_limit(uuid, 300)
    with pytest.raises(BackendError, match="no probe has found the device GPU-other"):
        backend.set_power_limit("GPU-other", 300)
    assert double.power_limit_watts(0) == 700
