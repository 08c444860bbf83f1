"""The driver's time slice, against a stand-in nvidia-smi."""

import pynvml
import pytest

from rackwise import FailedPreconditionError
from rackwise.v1.job_pb2 import SHARING_MODE_TIME_SLICE
from tests.node.backends.nvml_double import Gpu

DEFAULT, EXCLUSIVE = pynvml.NVML_COMPUTEMODE_DEFAULT, pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS


def turn(milliseconds):
    return {"mode": SHARING_MODE_TIME_SLICE, "time_slice_ms": milliseconds, "time_quantum_ms": 1000}


def levels(cards):
    prefix = f"compute-policy -i {cards.uuids[0]} --set-timeslice "
    return [int(call.removeprefix(prefix)) for call in cards.tools.calls("nvidia-smi")]


async def test_the_shortest_turn_sets_the_slice_and_the_last_reset_restores_it(shared_cards):
    cards = await shared_cards()
    for name, milliseconds in {"a": 100, "b": 25, "c": 99, "d": 24}.items():
        await cards.prepare(name, **turn(milliseconds))
    assert levels(cards) == [3, 2, 1]
    assert [await cards.release(name) for name in "dcba"] == [""] * 4
    assert levels(cards)[3:] == [2, 3, 0]


async def test_a_restarted_node_sets_it_again_and_restores_one_whose_job_has_gone(shared_cards):
    cards = await shared_cards()
    await cards.prepare("a", **turn(50))
    await cards.start()
    assert await cards.correct()
    cards.force_release("a")
    for _ in range(2):
        await cards.start()
        assert await cards.correct()
    assert levels(cards) == [2, 2, 0]


async def test_a_card_that_refuses_fails_the_shard_which_is_then_freed(shared_cards):
    cards = await shared_cards()
    cards.tools.answer("nvidia-smi", "compute-policy *", "Not Supported", status=3)
    with pytest.raises(FailedPreconditionError, match="Not Supported"):
        await cards.prepare("a", **turn(50))
    assert set(cards.node.scheduler.failures) == {"a"}
    assert await cards.release("a") == ""
    assert await cards.correct()


async def test_a_repeated_prepare_that_fails_does_not_end_a_job_that_may_be_running(shared_cards):
    cards = await shared_cards()
    await cards.prepare("a", **turn(50))
    cards.tools.answer("nvidia-smi", "compute-policy *", "Not Supported", status=3)
    await cards.start()
    cards.node.scheduler.claimable["a"] = cards.node.agent.holdings.assignment.shards[0]
    with pytest.raises(FailedPreconditionError, match=r"Not Supported.*allocation is kept"):
        await cards.node.prepare("a")
    assert not cards.node.scheduler.failures


async def test_an_exclusive_card_has_the_default_mode_until_its_last_share_ends_even_across_a_restart(shared_cards):
    cards = await shared_cards(Gpu(compute_mode=EXCLUSIVE))
    await cards.prepare("a", **turn(50))
    assert cards.double.compute_mode(0) == DEFAULT
    await cards.start()
    await cards.prepare("b", **turn(10))
    assert (await cards.release("b"), cards.double.compute_mode(0)) == ("", DEFAULT)
    assert (await cards.release("a"), cards.double.compute_mode(0)) == ("", EXCLUSIVE)


async def test_a_card_that_stays_exclusive_fails_the_shard_which_is_then_freed(shared_cards):
    cards = await shared_cards(
        Gpu(compute_mode=EXCLUSIVE, errors={"nvmlDeviceSetComputeMode": pynvml.NVML_ERROR_NO_PERMISSION})
    )
    with pytest.raises(FailedPreconditionError, match="nvmlDeviceSetComputeMode"):
        await cards.prepare("a", **turn(50))
    assert (await cards.release("a"), cards.double.compute_mode(0)) == ("", EXCLUSIVE)
