"""What a long queue costs, counted in tries."""

from rackwise_scheduler.admission import Admission, Holder, Owner, Patience, PendingJob, use_of
from rackwise_scheduler.planner import JobDemand
from tests.scheduler.admission.worlds import SECOND
from tests.scheduler.planner.builders import node, planner_of, want

SHAPES = 300


def test_the_job_that_room_is_set_aside_for_is_tried_as_soon_as_it_has_kept_another_out():
    admission = Admission(planner_of(node("n", 1)), 1000 * SECOND, 0, Patience(500, 400))
    running = PendingJob("running", Owner("light"), JobDemand(want(1)))
    placements = admission.admit(running, 0).attempt.placements
    admission.replace_holder("running", Holder("running", running.owner, placements, use_of(placements), 0), 0)
    admission.enqueue(PendingJob("first", Owner("heavy"), JobDemand(want(1))), was_first=True)
    for index in range(SHAPES):  # Each asks for less than the last, so that no failure speaks for the next.
        admission.enqueue(PendingJob(f"j{index}", Owner("other"), JobDemand(want(1, cpu_milli=SHAPES - index))))
    admission.fair_share.change("heavy", "", 8000, 0)
    assert admission.review(SECOND)
    admission.replace_holder("running", None, SECOND)
    tried = []
    for job, outcome in admission.tries(SECOND):
        tried.append(job.id)
        if outcome.admitted:
            break
    assert tried == ["j0", "first"]
