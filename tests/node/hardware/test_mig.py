"""MIG through real pynvml, against a library that enforces geometry and "in use" itself."""

import pynvml
import pytest

from rackwise import FailedPreconditionError
from rackwise.v1.job_pb2 import SHARING_MODE_MIG
from rackwise.v1.mig_pb2 import MigLayout
from rackwise_node.backends.interface import BackendError
from tests.node.backends.nvml_double import Gpu, Instance, mig_uuid


def mig(profile, start):
    return {"mode": SHARING_MODE_MIG, "mig_profile": profile, "mig_start": start}


def partitioned(*instances, **fields):
    return Gpu(mig_enabled=True, instances=instances, **fields)


async def test_mig_churn_an_instance_is_reused_and_a_larger_one_removes_only_what_is_in_its_way(shared_cards):
    cards = await shared_cards()
    first = await cards.prepare("a", **mig("1g.10gb", 0))
    await cards.prepare("b", **mig("1g.10gb", 6))
    assert cards.node.changes
    assert [await cards.release(each) for each in "ab"] == ["", ""]
    assert (await cards.prepare("c", **mig("1g.10gb", 0)))["CUDA_VISIBLE_DEVICES"] == first["CUDA_VISIBLE_DEVICES"]
    await cards.release("c")

    larger = await cards.prepare("d", **mig("3g.40gb", 0))
    assert set(cards.instances()) == {("3g.40gb", 0), ("1g.10gb", 6)}
    [uuid] = cards.instances()["3g.40gb", 0].device_uuids
    assert larger["CUDA_VISIBLE_DEVICES"] == larger["RACKWISE_DEVICES"] == uuid != first["CUDA_VISIBLE_DEVICES"]
    await cards.release("d")

    await cards.prepare("e", **mig("7g.80gb", 0))
    assert [each.profile for each in (await cards.reported()).mig.instances] == ["7g.80gb"]
    await cards.release("e")
    assert (await cards.prepare("whole"))["CUDA_VISIBLE_DEVICES"] == cards.uuids[0]
    assert not cards.backend.read_mig(cards.uuids[0]).enabled


async def test_the_driver_itself_refuses_overlaps_and_busy_instances(shared_cards):
    cards = await shared_cards(partitioned(Instance(9, "1g.10gb", 2), processes=[(1, 100, 9)]))
    with pytest.raises(BackendError, match="nvmlDeviceCreateGpuInstanceWithPlacement"):
        cards.backend.create_mig_instance(cards.uuids[0], "3g.40gb", 0)
    with pytest.raises(BackendError, match="nvmlComputeInstanceDestroy"):
        cards.backend.destroy_mig_instance(cards.uuids[0], 9)
    assert set(cards.instances()) == {("1g.10gb", 2)}


async def test_a_found_instance_is_adopted_unless_it_is_divided_or_empty(shared_cards):
    found = Instance(9, "1g.10gb", 2), Instance(5, "2g.20gb", 0, 0), Instance(2, "3g.40gb", 4, 2)
    cards = await shared_cards(partitioned(*found))
    assert (await cards.prepare("a", **mig("1g.10gb", 2)))["CUDA_VISIBLE_DEVICES"] == mig_uuid(0, 0)
    await cards.prepare("b", **mig("2g.20gb", 0))
    await cards.prepare("c", **mig("3g.40gb", 4))
    assert [(each.compute_instances, each.divided) for each in cards.instances().values()] == [(1, False)] * 3


async def test_a_foreign_processes_instance_is_reported_and_neither_given_out_nor_removed(shared_cards, workloads):
    busy = partitioned(Instance(9, "1g.10gb", 2), Instance(2, "3g.40gb", 4), processes=[(workloads.start().pid, 99, 9)])
    cards = await shared_cards(busy)
    assert {each.gpu_instance_id: each.foreign for each in (await cards.reported()).mig.instances} == {
        2: False,
        9: True,
    }
    for wanted in (mig("1g.10gb", 2), mig("7g.80gb", 0)):
        with pytest.raises(FailedPreconditionError, match="is in use by process"):
            await cards.prepare("a", **wanted)
    assert not cards.node.scheduler.claims
    await cards.prepare("a", **mig("3g.40gb", 4))
    assert await cards.release("a") == ""
    assert len(cards.instances()) == 2


async def test_an_instance_that_another_shard_has_booked_is_never_removed(shared_cards):
    cards = await shared_cards(partitioned(Instance(9, "1g.10gb", 2), Instance(8, "1g.10gb", 0)))
    cards.book("other", **mig("1g.10gb", 2))
    with pytest.raises(FailedPreconditionError, match="position 2 is in the way, and is booked"):
        await cards.prepare("a", **mig("3g.40gb", 0))
    assert len(cards.instances()) == 2


async def test_a_reset_kills_only_its_own_processes_and_waits_for_an_empty_instance(shared_cards, workloads):
    cards = await shared_cards(partitioned(Instance(8, "1g.10gb", 0), Instance(9, "1g.10gb", 1)))
    own = workloads.start(await cards.prepare("a", **mig("1g.10gb", 0)))
    neighbour = workloads.start(await cards.prepare("b", **mig("1g.10gb", 1)))
    foreign_process = workloads.start()
    cards.double.update(0, processes=[(own.pid, 99, 8), (neighbour.pid, 99, 9)])
    left = [(foreign_process.pid, 99, 8), (neighbour.pid, 99, 9)]
    assert f"process {foreign_process.pid}, which" in await cards.release_as_it_dies("a", own, processes=left)
    cards.double.update(0, processes=left[1:])
    assert await cards.release("a") == ""
    assert (neighbour.poll(), foreign_process.poll(), len(cards.instances())) == (None, None, 2)


async def test_claimed_instances_and_fixed_layouts_are_rebuilt_after_a_reboot(shared_cards):
    cards = await shared_cards(Gpu(), Gpu())
    await cards.prepare("a", **mig("3g.40gb", 4))
    cards.book("unclaimed", **mig("1g.10gb", 0))
    fixed = MigLayout(device_uuid=cards.uuids[1], profile="2g.20gb", starts=[0, 2, 4])
    cards.node.assign(*cards.node.agent.holdings.assignment.shards, layouts=[fixed])
    for _ in range(2):
        assert await cards.correct()
        assert set(cards.instances()) == {("3g.40gb", 4)}
        assert [each.start for each in (await cards.reported(1)).mig.instances] == [0, 2, 4]
        cards.double.reboot()
        await cards.start()
        assert not cards.instances()


async def test_a_hardware_failure_fails_the_shard_which_is_freed_even_if_the_card_is_lost(shared_cards):
    cards = await shared_cards(partitioned(errors={"nvmlGpuInstanceCreateComputeInstance": pynvml.NVML_ERROR_UNKNOWN}))
    with pytest.raises(FailedPreconditionError, match=r"nvmlGpuInstanceCreateComputeInstance.*allocation has ended"):
        await cards.prepare("a", **mig("1g.10gb", 0))
    assert cards.uuids[0] in cards.node.scheduler.failures["a"]
    assert not cards.instances()
    cards.double.update(0, lost=True)
    assert await cards.release("a") == ""


@pytest.mark.parametrize("status", [pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_IN_USE])
async def test_a_switch_that_needs_a_reset_says_so_and_is_not_left_pending(shared_cards, status):
    cards = await shared_cards(Gpu(mig_activation=status))
    assert (await cards.reported()).mig.switchable
    with pytest.raises(FailedPreconditionError, match="needs a GPU reset"):
        await cards.prepare("a", **mig("1g.10gb", 0))
    assert not cards.double.pending_mig_mode(0)
    assert "needs a GPU reset" in (await cards.reported()).mig.switch_obstacle


@pytest.mark.parametrize(
    ("gpu", "options", "obstacle"),
    [
        (Gpu(), {"allows_mig_switch": False}, "its node does not allow switching the mode (allow_mig_switch)"),
        (Gpu(architecture=7), {}, "switching the mode needs a GPU reset"),
        (Gpu(), {"privileged": False}, "its node cannot manage MIG, which needs NVML and root"),
    ],
)
async def test_a_mode_that_may_not_be_switched_is_reported_so_and_stays(shared_cards, gpu, options, obstacle):
    cards = await shared_cards(gpu, **options)
    reported = (await cards.reported()).mig
    assert (reported.switchable, reported.switch_obstacle) == (False, obstacle)
    with pytest.raises(FailedPreconditionError, match="its MIG mode is off, and"):
        await cards.prepare("a", **mig("1g.10gb", 0))
    assert not cards.backend.read_mig(cards.uuids[0]).enabled
