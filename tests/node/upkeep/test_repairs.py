"""Repair without an operator, on real node processes whose cards are the NVML double's."""

import json
import os

import pynvml
import pytest

from rackwise import Client
from rackwise.v1 import check_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_EVICTING, END_REASON_DRAINED
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED
from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import GpuHost
from tests.node.upkeep.tools import calls, install, install_smi
from tests.node.workshop import USER
from tests.processes import Server, eventually, run_rackwise

pytestmark = pytest.mark.slow

CARD = Gpu(memory_mib=2000)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, without which allow_repair is refused")


def repair_once(host, state, **fields):
    def reached():
        repair = host.client.get_node(host.name).repair
        return repair.state == state and all(words in getattr(repair, key) for key, words in fields.items()) and repair

    return eventually(reached)


@needs_root
def test_a_card_goes_from_xid_119_back_into_service_while_its_job_finishes_elsewhere(tmp_path):
    executing = ("--set=execute=commands", f"--set=execute_user={USER}")
    with GpuHost(tmp_path / "a", [CARD] * 2, name="a") as a:
        persistence = install_smi(a)
        a.start("--set=allow_repair=true", *executing)
        neighbour = a.hold("neighbour", 1)
        work = f'echo "$RACKWISE_DEVICES"; [ "$RACKWISE_DEVICES" != {a.uuids[0]} ] || exec /bin/sleep 600'
        assert a.run("submit", "--name", "train", "--gpus", 1, "--", "/bin/sh", "-c", work).returncode == 0
        eventually(lambda: a.uuids[0] in a.run("logs", "train").stdout)
        with GpuHost(
            tmp_path / "b",
            [Gpu(uuid="GPU-b0000000-0000-4000-8000-000000000000", memory_mib=2000)],
            name="b",
            server=a.address,
        ) as b:
            b.start(*executing)
            a.double.raise_xid(0, 119)
            assert a.run("wait", "train").returncode == 0
            assert b.uuids[0] in a.run("logs", "train").stdout
        repair = repair_once(a, pb.REPAIR_STATE_DONE)
        assert (repair.repaired_uuids, repair.cause) == ([a.uuids[0]], "the driver raised XID 119")
        device = a.device(0)
        assert (device.health, device.last_check.reason) == (HEALTH_HEALTHY, pb.CHECK_REASON_REPAIRED)
        assert (device.last_check.outcome, persistence.read_text()) == (pb.CHECK_OUTCOME_PASSED, "1\n")
        during = [each.node for each in a.client.list_node_history("a") if each.node.repair.id]
        assert {each.devices[0].health for each in during if each.repair.state != repair.state} == {HEALTH_QUARANTINED}
        assert a.still_holds(neighbour)
        assert "(repaired)" in a.run("repairs").stdout
        a.client.release(a.hold("next", 0))

        a.double.raise_xid(0, 119)
        repair_once(a, pb.REPAIR_STATE_FAILED, message="has failed again")
        assert (a.device(0).health, a.client.get_repair_limit().out_nodes) == (HEALTH_QUARANTINED, ["a"])
        assert sum("--gpu-reset" in each for each in calls(a, "nvidia-smi")) == 1


@needs_root
def test_a_reset_that_is_refused_leads_to_a_drain_of_the_node_and_one_reboot(tmp_path, workloads):
    with GpuHost(tmp_path, [CARD] * 2) as host:
        install_smi(host, resets=False)
        flags = ("--set=allow_repair=true", f"--set=reboot_command={install(host, 'reboot', '')} now")
        host.start(*flags)
        neighbour = host.hold("neighbour", 1, grace=600)
        host.double.raise_xid(0, 48)
        told = host.allocation_once(neighbour, lambda now: now.state == ALLOCATION_STATE_EVICTING)
        assert (told.end_reason, "rebooted for repair" in told.end_message) == (END_REASON_DRAINED, True)
        host.refused_for("NODE_IN_REPAIR", host.job("small", gpus=0, cpu_milli=1))
        host.client.release(neighbour)
        host.double.update(1, processes=[(workloads.start().pid, 100)])
        repair_once(host, pb.REPAIR_STATE_DRAINING, message="foreign processes")
        assert calls(host, "reboot") == []
        host.double.update(1, processes=[])
        eventually(lambda: calls(host, "reboot"))
        host.kill()
        file = host.state / "repair.json"
        file.write_text(json.dumps({"node": json.loads(file.read_text())["node"] | {"rebooted_from": "another boot"}}))
        host.start(*flags)
        assert repair_once(host, pb.REPAIR_STATE_DONE).method == pb.REPAIR_METHOD_REBOOT
        host.hold("next", 0, 1)
        assert calls(host, "reboot") == ["now"]


@needs_root
def test_a_card_that_fails_during_anothers_repair_is_repaired_next_and_both_come_back(tmp_path):
    with GpuHost(tmp_path, [CARD] * 2) as host:
        install_smi(host)
        host.start("--set=allow_repair=true")
        held = host.hold("j", 0, grace=600)
        host.double.raise_xid(0, 119)
        repair_once(host, pb.REPAIR_STATE_DRAINING)
        host.client.take_offline(node=host.name, drain=True)
        repair_once(host, pb.REPAIR_STATE_CALLED_OFF, message="the node is offline")
        host.client.bring_online(node=host.name)
        repair_once(host, pb.REPAIR_STATE_DRAINING)
        host.double.raise_xid(1, 119)
        host.device_once(1, HEALTH_QUARANTINED)
        host.client.release(held)
        repair_once(host, pb.REPAIR_STATE_DONE, repaired_uuids=host.uuids[1])
        host.hold("next", 0, 1)


@needs_root
def test_a_card_that_cannot_be_reset_keeps_no_other_of_its_repair_out(tmp_path):
    with GpuHost(tmp_path, [Gpu(memory_mib=2000, uncorrected_ecc=1)] * 2) as host:
        install_smi(host, but_for=host.uuids[0])
        host.start("--set=allow_repair=true")
        repair = repair_once(host, pb.REPAIR_STATE_FAILED, message="Unknown Error")
        assert (repair.device_uuids, repair.repaired_uuids) == (host.uuids[:1], host.uuids[1:])
        assert [host.device(slot).health for slot in (0, 1)] == [HEALTH_QUARANTINED, HEALTH_HEALTHY]


@needs_root
def test_retiring_a_card_calls_its_reboot_off_and_leaves_the_others_to_be_repaired(tmp_path):
    with GpuHost(tmp_path, [CARD] * 2) as host:
        install_smi(host)
        host.start("--set=allow_repair=true", f"--set=reboot_command={install(host, 'reboot', '')}")
        neighbour = host.hold("neighbour", 1, grace=600)
        host.double.update(0, recovery=pynvml.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT)
        repair_once(host, pb.REPAIR_STATE_DRAINING, message="jobs to stop")
        host.client.retire_device(host.uuids[0])
        repair_once(host, pb.REPAIR_STATE_CALLED_OFF, message="retired")
        host.client.release(neighbour)
        host.double.update(0, recovery=pynvml.NVML_GPU_RECOVERY_ACTION_NONE)
        host.double.raise_xid(1, 119)
        assert repair_once(host, pb.REPAIR_STATE_DONE, cause="XID 119").repaired_uuids == [host.uuids[1]]
        assert calls(host, "reboot") == []


@needs_root
def test_a_card_that_fails_its_check_after_a_reset_stays_out_through_a_restart(tmp_path):
    with GpuHost(tmp_path, [CARD]) as host:
        install_smi(host)
        flags = ("--set=allow_repair=true", "--set=repair_interval_seconds=0")
        host.start(*flags)
        host.double.update(0, miscalculates=True)
        host.double.raise_xid(0, 109)
        failed = repair_once(host, pb.REPAIR_STATE_FAILED, message="computed a wrong result")
        host.kill()
        host.start(*flags)
        host.two_more_samples(0)
        assert (host.client.get_node(host.name).repair, host.device(0).health) == (failed, HEALTH_QUARANTINED)


def test_a_check_that_fails_on_every_node_takes_out_no_more_than_the_limit(tmp_path):
    (tmp_path / "fleet.yaml").write_text("nodes: [{name: n, count: 20, gpus: 2, model: H100-80GB}]")
    (broken := tmp_path / "broken").touch()
    hung = tmp_path / "hung"
    program = f"/bin/sh -c 'while test -e {hung}; do sleep 0.05; done; ! test -e {broken}'"
    flags = ("--set", f"check_programs={program}", "--set=heartbeat_seconds=0.1")
    fleet = ("--simulate", tmp_path / "fleet.yaml", "--state", tmp_path / "state", "--listen", "127.0.0.1:0")
    with Server(tmp_path / "log", "up", "--insecure", *fleet, *flags) as server:
        server.wait_ready()
        with Client(server.address) as client:
            eventually(lambda: all(device.last_check.id for device in client.list_devices()))
            out = {device.node for device in client.list_devices() if device.health != HEALTH_HEALTHY}
            limit = client.get_repair_limit()
            assert (len(out), sorted(out), len(limit.spared_nodes)) == (2, limit.out_nodes, 18)
            assert "have taken out as much of the fleet as they may" in (tmp_path / "log").read_text()
            assert "has kept GPUs that failed" in run_rackwise("repairs", "--server", server.address).stderr
            broken.unlink()
            hung.touch()
            for node in limit.spared_nodes:
                client.request_check(node=node)
            eventually(lambda: len(client.get_repair_limit().deferred_nodes) == 17)
            assert len({device.node for device in client.list_devices() if device.health != HEALTH_HEALTHY}) == 3
            eventually(lambda: "awaits checks than the limit has room for" in server.output)
            hung.unlink()
            assert run_rackwise("checks", "run", "--all", "--server", server.address).returncode == 0
            assert not client.get_repair_limit().spared_nodes
