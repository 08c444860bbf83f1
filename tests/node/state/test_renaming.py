"""A real node service that is started under another name while its job runs."""

import pytest

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED
from tests.deployments import Embedded
from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import GpuHost

SPARE = {"nodes": [{"name": "spare", "gpus": 0}]}


@pytest.mark.slow
def test_a_capped_job_keeps_its_cap_through_its_hosts_rename_and_then_frees_its_card(tmp_path):
    with (
        Embedded(tmp_path, SPARE, heartbeat_seconds=0.2, silence_seconds=2) as head,
        GpuHost(tmp_path / "host", [Gpu()], name="old", server=head.address) as host,
    ):
        host.start("--set=allow_power_capping=true")
        (rack,) = host.client.list_domains()
        host.run("facility", "set", "rack:old", "--cap", rack.used_watts + 400).check_returncode()
        held = host.hold("train", 0, min_gpu_watts=200)
        host.client.prepare_shard(held)
        assert (cap_watts := host.double.power_limit_watts(0)) <= 400
        host.kill()

        host.name = "new"
        host.start("--set=allow_power_capping=true")
        assert host.client.get_node("new").labels["rack"] == "old"
        host.allocation_once(held, lambda now: now.shards[0].node == "new" and not now.alerts)
        host.two_more_samples(0)
        assert (host.double.power_limit_watts(0), host.device(0).HasField("foreign_use")) == (cap_watts, False)
        host.client.release(held)
        host.allocation_once(held, lambda now: now.state == ALLOCATION_STATE_RELEASED)
        assert host.double.power_limit_watts(0) == 700
        assert [each for each in head.violations() if "train" in each] == []
