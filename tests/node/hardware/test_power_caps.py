"""Caps on the NVML double's cards, whose own limit is 700 W, under a real `rackwise up`."""

import pynvml
import pytest

from rackwise import FailedPreconditionError
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED
from rackwise.v1.inventory_pb2 import ListNodeHistoryRequest
from rackwise.v1.power_pb2 import OVER_BUDGET_ACTION_CAP, Budget
from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import GpuHost
from tests.processes import eventually

pytestmark = pytest.mark.slow

CAPPING = "--set=allow_power_capping=true"
REFUSES_LIMITS = {"nvmlDeviceSetPowerManagementLimit": pynvml.NVML_ERROR_NO_PERMISSION}


@pytest.fixture(scope="module")
def gpus():
    return [Gpu(power_watts=None)]  # A reading would count against the budget, from whenever it arrived.


@pytest.fixture(scope="module")
def flags():
    return [CAPPING]


@pytest.fixture
def host(shared_host):
    budget(shared_host, 10_000)
    shared_host.double.update(0, errors={})
    for allocation in shared_host.client.list_allocations():
        shared_host.client.force_release(allocation)
    limit_becomes(shared_host, 700)
    return shared_host


def two_more_samples(host):
    def temperatures():
        return [each.temperature_celsius for node in host.client.list_readings() for each in node.readings]

    for celsius in (41, 42):
        host.double.update(0, temperature=celsius)
        eventually(lambda celsius=celsius: temperatures() == [celsius])


def budget(host, watts, **fields):
    host.client.apply_budgets([Budget(domain=f"rack:{host.name}", cap_watts=watts, **fields)])


def capped_job(host, watts):
    budget(host, watts)
    held = host.hold("a", min_gpu_watts=250)
    assert held.shards[0].devices[0].power_cap_watts == watts
    return held


def limit_becomes(host, watts):
    eventually(lambda: host.double.power_limit_watts(0) == watts)


def limits_in_inventory(host):
    history = host.client.call(ListNodeHistoryRequest(node=host.name, page_size=1000)).changes
    return {change.node.devices[0].power_limit_watts for change in history}


def released(host, held):
    host.client.release(held)
    host.allocation_once(held, lambda now: now.state == ALLOCATION_STATE_RELEASED)


def test_a_cap_lasts_from_the_grant_to_the_reset_and_inventory_never_shows_it(host):
    held = capped_job(host, 400)
    limit_becomes(host, 400)
    host.client.prepare_shard(held)
    assert host.double.power_limit_watts(0) == 400
    two_more_samples(host)
    released(host, held)
    assert host.double.power_limit_watts(0) == 700
    two_more_samples(host)
    assert limits_in_inventory(host) == {700}


def test_a_raised_limit_is_lowered_again_and_a_forced_release_restores_it(host):
    host.client.prepare_shard(held := capped_job(host, 400))
    host.double.set_power_limit(0, 650)
    limit_becomes(host, 400)
    host.client.force_release(held)
    limit_becomes(host, 700)
    assert limits_in_inventory(host) == {700}


def test_the_next_job_does_not_inherit_a_lower_cap_that_could_not_be_undone(host):
    host.client.prepare_shard(first := capped_job(host, 300))
    host.double.update(0, errors=REFUSES_LIMITS)
    host.client.force_release(first)
    host.client.prepare_shard(capped_job(host, 500))
    host.double.update(0, errors={})
    limit_becomes(host, 500)
    assert host.device(0).power_limit_watts == 700


def test_a_card_that_refuses_its_cap_fails_prepare_and_is_still_released(host):
    host.double.update(0, errors=REFUSES_LIMITS)
    held = capped_job(host, 400)
    with pytest.raises(FailedPreconditionError, match=r"cannot be capped: .* needs root"):
        host.client.prepare_shard(held)
    released(host, held)
    assert host.double.power_limit_watts(0) == 700


def test_over_budget_the_booking_falls_only_once_the_node_has_set_the_cap(host):
    host.client.prepare_shard(held := host.hold("a", min_gpu_watts=250))
    host.double.update(0, errors=REFUSES_LIMITS)
    budget(host, 450, when_over=OVER_BUDGET_ACTION_CAP)
    host.allocation_once(held, lambda now: now.shards[0].caps_pending)
    two_more_samples(host)
    assert host.client.get_allocation(held).shards[0].power_watts == 700
    host.double.update(0, errors={})
    shard = host.allocation_once(held, lambda now: not now.shards[0].caps_pending).shards[0]
    assert shard.power_watts == host.double.power_limit_watts(0) == 450


def test_a_cap_outlasts_a_crash_and_is_undone_even_once_the_setting_is_off(tmp_path, gpus):
    with GpuHost(tmp_path, gpus) as host:
        host.start(CAPPING).client.prepare_shard(held := capped_job(host, 400))
        host.kill()
        two_more_samples(host.start())
        assert host.double.power_limit_watts(0) == 400
        released(host, held)
        assert (host.double.power_limit_watts(0), limits_in_inventory(host)) == (700, {700})
        assert not host.device(0).power_cappable
        assert "POWER" in host.refusal(host.job("b", min_gpu_watts=250))
