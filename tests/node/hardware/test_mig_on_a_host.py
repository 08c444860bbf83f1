"""MIG under a real `rackwise up`: from the planner's choice to the NVML double's instances."""

import pynvml
import pytest

from rackwise import FailedPreconditionError
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, END_REASON_HARDWARE_FAILED
from rackwise.v1.node_pb2 import PrepareShardRequest
from tests.node.backends.nvml_double import Gpu
from tests.processes import eventually


@pytest.fixture(scope="module")
def gpus():
    return [Gpu(mig_enabled=True)]


def prepare(host, held):
    return host.client.call(PrepareShardRequest(allocation_id=held.id)).environment


def freed(host, held):
    return host.allocation_once(held, lambda now: now.state == ALLOCATION_STATE_RELEASED)


def test_stale_cdi_the_variables_name_only_the_new_instance_and_a_failure_frees_its_job(shared_host):
    host = shared_host
    for profile in ("1g.10gb", "3g.40gb", "7g.80gb"):
        held = host.hold(profile, mig=profile)
        uuid = prepare(host, held)["CUDA_VISIBLE_DEVICES"]
        [made] = eventually(
            lambda uuid=uuid: [each for each in host.device(0).mig.instances if each.device_uuids == [uuid]]
        )
        assert (made.profile, made.start) == (profile, held.shards[0].devices[0].mig_start)
        host.client.release(held)
        freed(host, held)

    host.double.update(0, errors={"nvmlDeviceCreateGpuInstanceWithPlacement": pynvml.NVML_ERROR_UNKNOWN})
    held = host.hold("unlucky", mig="2g.20gb")
    with pytest.raises(FailedPreconditionError, match="allocation has ended"):
        prepare(host, held)
    ended = freed(host, held)
    assert ended.end_reason == END_REASON_HARDWARE_FAILED
    assert "nvmlDeviceCreateGpuInstanceWithPlacement" in ended.end_message
