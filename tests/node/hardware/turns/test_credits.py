"""The arbiter's rules, on a simulated clock."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackwise_node.hardware.turns.credits import Standing, charge, due_switches, rivals_of

TICK = 0.25


def task(cards="A", weight=1, turn_seconds=1.0, wants=True):
    return Standing(frozenset(cards), weight, turn_seconds, wants=wants)


def play(tasks, seconds):
    """Each task's time on its cards."""
    had, used = Counter(), Counter()
    for _ in range(round(seconds / TICK)):
        for each in tasks:
            each.turn_over = used[each] >= each.turn_seconds or not each.wants or not had
        for switch in due_switches(tasks):
            for each in switch.outgoing:
                each.running = False
            switch.incoming.running, used[switch.incoming] = True, 0
        for each in (each for each in tasks if each.running):
            assert not any(rival.running for rival in rivals_of(each, tasks))
            had[each] += TICK
            used[each] += TICK
            charge(each, tasks, TICK)
    return [had[each] for each in tasks]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 5), st.sampled_from([0.25, 0.5, 1.0])), min_size=1, max_size=4))
def test_time_follows_the_weights_whatever_the_turns_lengths(terms):
    times = play([task(weight=weight, turn_seconds=seconds) for weight, seconds in terms], 100)
    total = sum(weight for weight, _ in terms)
    assert times == pytest.approx([100 * weight / total for weight, _ in terms], abs=2)


@settings(max_examples=40)
@given(st.lists(st.sets(st.sampled_from("ABC"), min_size=1), min_size=2, max_size=5))
def test_tasks_on_several_cards_never_overlap_and_none_starves(card_sets):
    assert min(play([task(cards) for cards in card_sets], 40)) >= 40 / len(card_sets) / 2


def test_a_burst_goes_ahead_of_training_but_cannot_starve_it():
    training, other, burst = task(), task(), task(wants=False)
    assert play([training, other, burst], 500)[2] == 0
    burst.wants = True
    assert play([training, other, burst], 2) == [0, 0, 2]
    assert play([training, other, burst], 30) == pytest.approx([10, 10, 10], abs=1.5)
