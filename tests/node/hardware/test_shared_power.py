"""Two real nodes on the NVML double, of two 700 W cards each, in one rack that shares 2,400 W."""

import json
import signal
from contextlib import ExitStack

import pynvml
import pytest

from rackwise import Budget, Client, UnavailableError, job
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from rackwise.v1.power_sharing_pb2 import PowerOrder
from rackwise_node.hardware.shared_limits import SharedLimits, shared_limits_file
from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import GpuHost
from tests.processes import eventually

FLAGS = ("--set=allow_power_capping=true", "--set=scrub_memory=false", "--set=allow_gpu_proof=false", "--label=row=w")
ROW = "row:w"
REFUSES_LIMITS = {"nvmlDeviceSetPowerManagementLimit": pynvml.NVML_ERROR_NO_PERMISSION}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with ExitStack() as stack:
        hosts = []
        for number, name in enumerate("ab"):
            gpus = [
                Gpu(uuid=f"GPU-{number}0000000-0000-4000-8000-00000000000{slot}", power_watts=690) for slot in (0, 1)
            ]
            host = GpuHost(tmp_path_factory.mktemp(name), gpus, name=name, server=hosts[0].address if hosts else None)
            hosts.append(stack.enter_context(host).start(*FLAGS))
        eventually(lambda: not hosts[0].refusal(job("everywhere", nodes=2, gpus=2)))
        hosts[0].client.apply_budgets([Budget(domain=ROW, cap_watts=2400, share_power=True)])
        yield hosts


@pytest.fixture
def hosts(both):
    for allocation in both[0].client.list_allocations():
        both[0].client.force_release(allocation)
    limits_become(both, 200, 200)
    return both


def limits(hosts):
    return [host.double.power_limit_watts(slot) for host in hosts for slot in (0, 1)]


def limits_become(hosts, *watts, seconds=60):
    eventually(lambda: limits(hosts) == [each for each in watts for _ in (0, 1)], seconds)


@pytest.mark.slow
def test_a_cut_of_a_quarter_is_in_force_within_15_seconds_and_ends_no_job(hosts):
    a, b = hosts
    held = [host.hold(host.name, 0, 1, preemptible=True) for host in hosts]
    limits_become(hosts, 600, 600)
    made = a.run_json("facility", "curtail", ROW, "--by", "25%", "--end", "1h")["curtailment"]
    limits_become(hosts, 450, 450, seconds=15)
    readings = a.client.list_readings
    eventually(lambda: {each.power_limit_watts for node in readings() for each in node.readings} == {450})
    assert b.device(0).power_limit_watts == 700
    assert "power limit 450 W" in a.run("allocations").stdout
    assert "4 GPUs share power: floors 1400 W, limits 1800 W" in a.run("facility").stdout
    eventually(lambda: json.loads(a.run("facility", "curtailments", made["id"], "-o", "json").stdout)["samples"])
    assert "target: NOT MET" in a.run("facility", "curtailments", made["id"]).stdout, "the double's draw never falls"
    assert [a.client.get_allocation(each).state for each in held] == [ALLOCATION_STATE_ACTIVE] * 2
    a.run_json("facility", "end-curtailment", made["id"])
    limits_become(hosts, 600, 600)


@pytest.mark.slow
def test_limits_come_back_after_a_driver_reload_and_after_a_reboot_with_no_scheduler(hosts):
    a, b = hosts
    held = b.hold("j", 0)
    eventually(lambda: limits([b]) == [700, 200])
    b.double.reboot()
    b.client.prepare_shard(held)
    eventually(lambda: limits([b]) == [700, 200])
    b.kill()
    b.double.reboot()
    assert limits([b]) == [700, 700]
    a.process.process.send_signal(signal.SIGSTOP)
    try:
        b.launch(*FLAGS)
        eventually(lambda: limits([b]) == [700, 200])
    finally:
        a.process.process.send_signal(signal.SIGCONT)
    b.connect()


@pytest.mark.slow
def test_a_job_does_not_start_under_its_own_minimum_while_another_card_refuses_to_give_the_watts_back(hosts):
    a, b = hosts
    a.hold("first", 0, 1)
    limits_become(hosts, 700, 200)
    for slot in (0, 1):
        a.double.update(slot, errors=REFUSES_LIMITS)
    second = b.hold("second", 0, 1, min_gpu_watts=650)
    with (
        Client(b.address, socket=str(b.socket), retry_seconds=0) as client,
        pytest.raises(UnavailableError, match="so far, and the job needs 650 W"),
    ):
        client.prepare_shard(second)
    assert sum(limits(hosts)) <= 2400
    for slot in (0, 1):
        a.double.update(slot, errors={})
    b.client.prepare_shard(second)
    assert limits(hosts) == [550, 550, 650, 650]


def test_an_order_outlasts_a_restart_and_no_older_or_unsure_one_raises_a_limit(tmp_path):
    def order(term, sequence, watts, **fields):
        return PowerOrder(term=term, sequence=sequence, limits=[{"device_uuid": "g", "watts": watts, **fields}])

    shared = SharedLimits(shared_limits_file(path := tmp_path / "limits.json"))
    assert (shared.take(order(5, 2, 300)), shared.save()) == (True, True)
    shared = SharedLimits(shared_limits_file(path))
    assert [shared.take(each) for each in (order(4, 9, 700), order(5, 1, 700))] == [False, False]
    assert (shared.take(order(6, 1, 500, at_most=True)), shared.ordered.watts) == (True, {"g": 300})
    path.with_suffix(".partial").mkdir()
    assert (shared.take(order(6, 2, 250)), shared.save()) == (True, False)
