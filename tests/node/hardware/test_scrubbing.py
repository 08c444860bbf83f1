"""No tenant gets memory that another has used, on a real `rackwise up` with the NVML and CUDA doubles."""

import pytest

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED
from tests.node.backends.nvml_double import Gpu
from tests.processes import eventually

pytestmark = pytest.mark.slow

PLAIN, IN_MIG_MODE = 0, 1


@pytest.fixture(scope="module")
def gpus():
    return [Gpu(memory_mib=2600, reserved_mib=100), Gpu(memory_mib=81_559, mig_enabled=True)]


@pytest.fixture(scope="module")
def flags():
    return ["--set=allow_gpu_proof=false"]


def prepared(host, tenant, slot, name="job", **needs):
    host.client.prepare_shard(held := host.hold(name, slot, tenant=tenant, **needs))
    return held


def release(host, held):
    host.client.release(held)
    host.allocation_once(held, lambda now: now.state == ALLOCATION_STATE_RELEASED)


def test_a_card_that_was_used_without_prepare_is_scrubbed_before_it_is_granted_again(shared_host, workloads):
    host = shared_host
    held, before = host.hold("bare", PLAIN, tenant="a"), host.double.zeroed_mib(PLAIN)
    host.double.update(PLAIN, processes=[(workloads.start().pid, 100)])
    eventually(lambda: host.device(PLAIN).unmarked_use)
    host.double.update(PLAIN, processes=[])
    host.two_more_samples(PLAIN)
    release(host, held)
    following = host.hold("next", PLAIN, tenant="b")
    assert host.double.zeroed_mib(PLAIN) > before
    release(host, following)


def test_a_card_that_was_shared_is_scrubbed_when_its_last_share_ends(shared_host):
    host = shared_host
    first, second = (prepared(host, "a", PLAIN, name, memory_mib=500) for name in ("first", "second"))
    before = host.double.zeroed_mib(PLAIN)
    release(host, first)
    assert host.double.zeroed_mib(PLAIN) == before
    release(host, second)
    assert host.double.zeroed_mib(PLAIN) > before


def test_a_mig_instance_is_scrubbed_before_it_is_reused(shared_host):
    host = shared_host
    neighbour, held = (prepared(host, tenant, IN_MIG_MODE, mig="1g.10gb") for tenant in "ab")
    before = host.double.zeroed_mib(IN_MIG_MODE)
    release(host, held)
    assert host.double.zeroed_mib(IN_MIG_MODE) > before
    release(host, neighbour)


def test_after_a_forced_release_the_card_is_scrubbed_without_waiting_for_a_prepare(shared_host):
    host = shared_host
    held = prepared(host, "a", PLAIN)
    before = host.double.zeroed_mib(PLAIN)
    host.client.force_release(held)
    eventually(lambda: host.double.zeroed_mib(PLAIN) > before)


@pytest.mark.parametrize(("slot", "needs"), [(PLAIN, {"memory_mib": 500}), (IN_MIG_MODE, {"mig": "1g.10gb"})])
def test_after_a_forced_release_and_a_restart_the_next_tenant_is_prepared_only_after_a_scrub(
    shared_host, flags, workloads, slot, needs
):
    host = shared_host
    held = prepared(host, "a", slot, **needs)
    host.double.update(slot, processes=[(workloads.start().pid, 100)])  # So that no scrub comes before the restart.
    eventually(lambda: host.device(slot).foreign_use.processes)
    host.client.force_release(held)
    host.kill()
    host.double.update(slot, processes=[])
    before = host.double.zeroed_mib(slot)  # The node may scrub as soon as it has started.
    host.start(*flags)
    held = prepared(host, "b", slot, **needs)
    assert host.double.zeroed_mib(slot) > before
    release(host, held)
