"""A fork answers as the live admission did when it was made, and neither changes the other."""

import gc
import weakref

import pytest

from rackwise.runtime.timing.slices import advance, finish, with_pauses
from rackwise_scheduler.admission.fitting import set_aside
from rackwise_scheduler.planner import Pace, TooLongError
from tests.scheduler.admission.worlds import SECOND, World

pytestmark = pytest.mark.slow


def busy_world(seed):
    world = World(seed)
    world.offer_random_jobs(25, 3)
    return world


def answers(admission, jobs, now_ns):
    found = [admission.judge(job, now_ns).attempt.placements for job in jobs]
    searches = (admission.victims_for(job, now_ns) for job in jobs)
    found += [(each.place and each.place.placements, sorted(v.id for v in each.victims)) for each in searches]
    reservations = admission.preview(now_ns).in_order()
    return found, [(each.job.id, [forecast.placements for forecast in each.forecasts]) for each in reservations]


@pytest.mark.parametrize("seed", range(6))
def test_a_fork_answers_for_its_own_moment_while_jobs_come_and_go_between_its_steps(seed):
    world, twin = busy_world(seed), busy_world(seed)
    jobs, now_ns = [world.random_job("") for _ in range(6)], world.now_ns
    twin.chance.setstate(world.chance.getstate())
    # A fork shares fair share, which would otherwise move the order of its queue.
    for each in (world, twin):
        each.admission.fair_share.change = lambda *_: None
    expected = answers(world.admission, jobs, now_ns)
    steps = with_pauses(lambda pause: answers(world.admission.fork(Pace(pause)), jobs, now_ns))
    for index in range(12):
        assert advance(steps, 1) is None
        for each in (world, twin):
            each.now_ns += 10 * SECOND
            each.offer(each.random_job(f"later{index}"))
            each.settle()
    assert finish(steps) == expected
    assert world.started == twin.started


def test_a_fork_is_freed_at_once_even_if_it_is_abandoned():
    def work(pause):
        fork = world.admission.fork(Pace(pause))
        fleets.append(weakref.ref(fork.fleet))
        answers(fork, [world.random_job("") for _ in range(6)], world.now_ns)

    world, fleets = busy_world(1), []
    gc.disable()
    try:
        finish(with_pauses(work))
        abandoned = with_pauses(work)
        assert advance(abandoned, 5) is None
        abandoned.close()
        assert [each() for each in fleets] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("seed", range(4))
def test_a_question_that_is_cut_short_at_any_point_leaves_everything_as_it_was(seed):
    world = busy_world(seed)
    admission, jobs = world.admission, [world.random_job("") for _ in range(2)]
    expected = answers(admission, jobs, world.now_ns)
    spent = admission.planner.pace.spent
    answers(admission, jobs, world.now_ns)
    needed = admission.planner.pace.spent - spent
    for units in range(0, needed // 2, 1 + needed // 60):
        with pytest.raises(TooLongError), admission.planner.pace.at_most(units):
            answers(admission, jobs, world.now_ns)
        world.check_accounts()
    assert answers(admission, jobs, world.now_ns) == expected


@pytest.mark.parametrize("seed", range(12))
def test_a_job_is_admitted_beside_a_footprint_exactly_when_it_is_beside_every_booking(monkeypatch, seed):
    world, verdicts = World(seed), []
    for index in range(40):
        world.now_ns += world.chance.randint(0, 3) * SECOND
        world.offer(world.random_job(f"j{index}"))
        world.settle()
        for job in (world.random_job("") for _ in range(3)):
            for few in (1000, 0):
                monkeypatch.setattr(set_aside, "_FEW_TO_BOOK", few)
                verdicts.append(world.admission.judge(job, world.now_ns).admitted)
    assert verdicts[::2] == verdicts[1::2]
    assert any(verdicts)
