"""Levelling against plain arithmetic, on random budgets that nest and overlap."""

import numpy as np
import pytest

from rackwise.runtime.timing.slices import finish
from rackwise_scheduler.power_sharing.budgets import Matrix
from rackwise_scheduler.power_sharing.levelling import Jobs, level


@pytest.mark.parametrize("seed", range(60))
def test_every_job_is_full_or_stopped_by_a_budget_in_which_none_after_it_has_more(seed):
    chance = np.random.default_rng(seed)
    cards, constraints, job_count = chance.integers(1, 40), chance.integers(1, 7), chance.integers(1, 12)
    weights = chance.choice([0, 0, 1, 1, 1 / 2, 1 / 3], (constraints, cards))
    constraint, card = weights.nonzero()
    matrix = Matrix(card, constraint, weights[constraint, card], cards, constraints)
    job = chance.integers(job_count, size=cards)
    priority, low = chance.integers(3, size=job_count)[job], chance.integers(100, 300, size=job_count)[job]
    high = low + chance.integers(400, size=job_count)[job]
    room = weights @ (low + chance.uniform(-0.1, 1.2, (constraints, 1)) * (high - low)).T
    room = room.diagonal()

    watts = finish(level(matrix, room, Jobs.of(job, priority, np.full(cards, 700)), low, high))

    assert ((low <= watts) & (watts <= high)).all()
    assert (weights @ watts <= np.maximum(room, weights @ low) + 1e-6).all()
    assert all(len(set(watts[job == each])) <= 1 for each in range(job_count))
    is_used_up = weights @ (watts + 1) > room
    for short in np.flatnonzero(watts < high):
        is_ahead = (priority < priority[short]) | ((priority == priority[short]) & (watts > watts[short] + 1))
        is_unfair = (weights[:, is_ahead & (watts > low)] > 0).any(axis=1)
        assert (is_used_up & ~is_unfair & (weights[:, job == job[short]] > 0).any(axis=1)).any()
