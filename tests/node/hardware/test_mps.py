"""MPS, against a stand-in that runs a real daemon and speaks its commands."""

import asyncio
import json
import os
from pathlib import Path

import psutil
import pytest

from rackwise import FailedPreconditionError
from rackwise.v1.job_pb2 import OPTIMIZATION_PERFORMANCE, SHARING_MODE_EXCLUSIVE, SHARING_MODE_MPS
from tests.node.backends.mps_stand_in import SERVER_PID
from tests.node.backends.nvml_double import Gpu

pytestmark = pytest.mark.slow

SHARE = {"mode": SHARING_MODE_MPS, "compute_milli": 250, "memory_mib": 1000}


def pipes(environment):
    return Path(environment["CUDA_MPS_PIPE_DIRECTORY"])


def log_of(environment):
    return (pipes(environment).parent / "log" / "control.log").read_text().splitlines()


def starts(environment):
    return [line.split()[1] for line in log_of(environment) if line.startswith("start")]


async def test_one_daemon_serves_a_card_from_its_first_share_to_its_last_and_across_a_restart(shared_cards):
    cards = await shared_cards()
    first = await cards.prepare("a", **SHARE)
    await cards.start()
    assert await cards.correct()
    bursting = await cards.prepare("b", optimization=OPTIMIZATION_PERFORMANCE, **SHARE)
    assert pipes(first) == pipes(bursting)
    assert [each.get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") for each in (first, bursting)] == ["25", None]
    assert bursting["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=1000M"
    assert await cards.release("a") == ""
    assert log_of(first) == [f"start {cards.uuids[0]} -multiuser-server", "set_default_active_thread_percentage 100"]
    assert await cards.release("b") == ""
    assert log_of(first)[2:] == ["quit"]


async def test_a_dead_daemon_is_restarted_and_one_left_by_a_forced_release_is_stopped(shared_cards):
    cards = await shared_cards()
    environment = await cards.prepare("a", **SHARE)
    psutil.Process(int((pipes(environment) / "nvidia-cuda-mps-control.pid").read_text())).kill()
    modes = cards.node.agent.modes
    running = asyncio.gather(modes.run(), modes.keep_watching_daemons(0.2))
    async with asyncio.timeout(30):
        while len(starts(environment)) < 2:
            await asyncio.sleep(0.02)
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    cards.force_release("a")
    await cards.start()
    assert await cards.correct()
    assert log_of(environment)[-1] == "quit"


async def test_a_daemon_of_the_first_release_is_adopted_where_it_is_and_stopped(shared_cards, tmp_path):
    cards = await shared_cards()
    old = {"CUDA_MPS_PIPE_DIRECTORY": cards.backend.start_mps(cards.uuids, tmp_path / "mps/old")}
    (tmp_path / "mps-daemons.json").write_text(json.dumps({cards.uuids[0]: str(tmp_path / "mps/old")}))
    await cards.start()
    assert pipes(await cards.prepare("a", **SHARE)) == pipes(old)
    assert await cards.release("a") == ""
    assert (len(starts(old)), log_of(old)[-1]) == (1, "quit")


async def test_a_client_is_terminated_through_the_daemon_before_it_is_killed(shared_cards, workloads):
    cards = await shared_cards()
    environment = await cards.prepare("a", **SHARE)
    own, other = workloads.start(environment), workloads.start(await cards.prepare("b", **SHARE))
    (pipes(environment).parent / "log" / "clients").write_text(f"{own.pid} {other.pid}")
    cards.double.update(0, mps_processes=[(own.pid, 100), (other.pid, 100)])
    assert await cards.release_as_it_dies("a", own, mps_processes=[(other.pid, 100)]) == ""
    assert log_of(environment)[2:] == [f"terminate_client {SERVER_PID} {own.pid} in time"]
    assert other.poll() is None


async def test_shares_of_several_cards_get_a_daemon_that_sees_them_all(shared_cards):
    cards = await shared_cards(Gpu(), Gpu())
    one, both = await cards.prepare("a", 0, **SHARE), await cards.prepare("b", 0, 1, **SHARE)
    assert (starts(one), starts(both)) == ([cards.uuids[0]], [",".join(cards.uuids)])
    assert both["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=1000M,1=1000M"


async def test_a_client_lists_its_cards_in_the_order_of_its_daemon(shared_cards):
    cards = await shared_cards(Gpu(), Gpu())
    cards.book("a", 1, 0, **SHARE)
    cards.node.scheduler.claimable["a"].shard.devices[0].memory_mib = 2000
    environment = await cards.node.prepare("a")
    assert [environment["CUDA_VISIBLE_DEVICES"]] == [environment["RACKWISE_DEVICES"]] == starts(environment)
    assert environment["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=1000M,1=2000M"


async def test_a_daemon_is_not_told_to_quit_while_a_foreign_process_is_its_client(shared_cards, workloads):
    cards = await shared_cards()
    environment = await cards.prepare("a", **SHARE)
    clients = pipes(environment).parent / "log" / "clients"
    clients.write_text(str(workloads.start(environment).pid))
    cards.force_release("a")
    assert not await cards.correct()
    assert pipes(await cards.prepare("b", **SHARE)) == pipes(environment)
    assert await cards.release("b") == ""
    assert "quit" not in log_of(environment)
    clients.unlink()
    assert await cards.correct()
    assert (len(starts(environment)), log_of(environment)[-1]) == (1, "quit")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, whose daemons serve other users")
async def test_a_folder_that_other_users_cannot_reach_is_warned_of_once(shared_cards, tmp_path, caplog):
    tmp_path.chmod(0o700)
    cards = await shared_cards()
    for name in "ab":
        await cards.prepare(name, **SHARE)
    [warning] = [record for record in caplog.records if "set mps_folder" in record.message]
    assert tmp_path.is_relative_to(warning.closed_folder)


@pytest.mark.parametrize(
    ("script", "cause"), [("echo no device; exit 1", "no device"), ("exec /bin/sleep 20", "gave no answer within")]
)
async def test_a_daemon_that_cannot_start_fails_the_shard_which_is_then_freed(shared_cards, script, cause):
    cards = await shared_cards(mps_timeout_seconds=0.2 if "sleep" in script else 20)
    cards.tools.script("nvidia-cuda-mps-control", script)
    with pytest.raises(FailedPreconditionError, match=cause):
        await cards.prepare("a", **SHARE)
    assert "MPS cannot be started" in cards.node.scheduler.failures["a"]
    assert await cards.release("a") == ""


async def test_a_mode_is_offered_only_with_its_tool(shared_cards):
    cards = await shared_cards(Gpu(), Gpu(architecture=4))
    offered = [(each.supports_mps, each.mps_client_limit) for each in cards.node.agent.report().devices]
    assert offered == [(True, 48), (True, 16)]
    assert (await cards.reported()).supports_time_slicing
    for tool in cards.tools.folder.iterdir():
        tool.unlink()
    await cards.node.monitor.detect()
    device = await cards.reported()
    assert (device.supports_mps, device.supports_time_slicing) == (False, False)


async def test_a_share_beside_a_whole_card_fails_the_shard_which_is_then_freed(shared_cards):
    cards = await shared_cards(Gpu(), Gpu())
    cards.book("a", **SHARE)
    mixed = cards.node.scheduler.claimable["a"]
    mixed.shard.devices.add(uuid=cards.uuids[1], mode=SHARING_MODE_EXCLUSIVE)
    cards.node.assign(mixed)
    with pytest.raises(FailedPreconditionError, match=r"cannot be mixed with other modes.*allocation has ended"):
        await cards.node.prepare("a")
    assert await cards.release("a") == ""
