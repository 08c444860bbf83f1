"""The arbiter, with real processes on the C double of the CUDA driver."""

import pytest

from rackwise.v1.job_pb2 import OPTIMIZATION_BALANCED, OPTIMIZATION_SECURITY
from tests.node.backends.nvml_double import CHECKPOINTED, LOCKED
from tests.node.turn_tasks import answers, ask, has_answered
from tests.processes import eventually

pytestmark = pytest.mark.slow


def test_in_security_two_tasks_are_never_resident_together_and_time_follows_the_weights(turns):
    def running_ns():
        return [turns.double.task(each.pid).running_ns for each in (light, heavy)]

    def ratio():
        light_ns, heavy_ns = (now - then for now, then in zip(running_ns(), before, strict=True))
        return heavy_ns / light_ns

    turns.pool(OPTIMIZATION_SECURITY)
    light = turns.start("light")
    heavy = turns.start("heavy", weight=3, wrapper=("sh", "-c", 'sleep 0.3; exec "$@"', "-"))  # Slow to reach the card.
    turns.wait_turns("light", 2)
    before = running_ns()
    turns.wait_turns("light", 25)
    eventually(lambda: ratio() == pytest.approx(3, rel=0.1))  # A turn that a busy machine stretched is paid back later.
    assert turns.double.overlaps_and_overcommits() == (0, 0)
    assert turns.of("light").HasField("mean_switch_ms")


def test_an_idle_task_is_passed_over_until_a_request_wakes_it(turns, cli):
    turns.pool(OPTIMIZATION_SECURITY)
    turns.start("training")
    server = turns.start("inference", "serving")
    eventually(
        lambda: (
            (now := turns.of("inference")).idle and now.swapped_out and now.credit_ms > turns.of("training").credit_ms
        )
    )
    given = turns.of("inference").turns
    enough_ms = turns.of("training").run_ms + 300
    eventually(lambda: turns.of("training").run_ms > enough_ms)
    assert turns.of("inference").turns == given
    assert any("default/inference idle" in row for row in cli("turns").rows())
    assert answers(server)


def test_a_task_that_reaches_the_card_quietly_after_it_was_found_idle_gets_turns(turns):
    turns.pool(OPTIMIZATION_SECURITY)
    late = turns.start("late", "late")
    eventually(lambda: turns.of("late").idle)
    assert answers(late)
    turns.start("rival")
    turns.wait_turns("late", 1)


def test_a_request_that_comes_while_a_rival_is_swapped_in_is_answered(turns):
    def both_are_idle():
        return all(each.idle for each in turns.shop.client.list_turns())

    turns.pool(OPTIMIZATION_SECURITY)
    servers = [turns.start(name, "serving") for name in ("a", "b")]
    eventually(both_are_idle)
    outgoing, incoming = sorted(servers, key=lambda each: turns.double.task(each.pid).state)
    turns.double.update(0, holds_restore=True)
    ask(incoming)
    eventually(lambda: [turns.double.task(each.pid).state for each in (outgoing, incoming)] == [CHECKPOINTED, LOCKED])
    ask(outgoing)
    eventually(lambda: turns.double.task(outgoing.pid).busy)
    turns.double.update(0, holds_restore=False)
    assert has_answered(incoming)
    assert has_answered(outgoing)


def test_a_task_is_found_idle_though_the_reading_still_shows_its_rivals_kernels(turns):
    turns.pool(OPTIMIZATION_BALANCED)
    turns.double.update(0, utilization_window_ms=1000)
    turns.start("training")
    turns.start("inference", "serving")
    eventually(lambda: turns.of("inference").idle)
    assert not turns.of("training").idle


def test_in_balanced_tasks_are_swapped_out_only_when_memory_is_short(turns):
    turns.pool(OPTIMIZATION_BALANCED)
    small = [turns.start(name, mib=1000) for name in ("a", "b")]
    turns.wait_turns("a", 3)
    assert [turns.double.task(each.pid).checkpoints for each in small] == [0, 0]
    large = turns.start("c", mib=2000)
    turns.wait_turns("c", 3)
    assert all(turns.double.task(each.pid).checkpoints for each in (*small, large))
    assert turns.double.overlaps_and_overcommits()[1] == 0


def test_a_task_that_cannot_be_swapped_is_stopped_in_security_and_says_why(turns):
    turns.pool(OPTIMIZATION_SECURITY)
    unified = turns.start("unified", "unswappable")
    assert answers(turns.start("next"))
    assert unified.wait() == -9
    ended = turns.shop.client.find_allocation("unified")
    assert "it cannot be swapped out (cuCheckpointProcessCheckpoint: CUDA error 801)" in ended.end_message
    assert turns.double.overlaps_and_overcommits() == (0, 0)
