import random
from contextlib import suppress

import pytest

from rackwise_scheduler.planner import JobDemand, Limit, Reading
from tests.scheduler.planner.builders import grant, node, planner_of, want


def everything(fleet):
    booked = {name: sorted(map(repr, host.placements)) for name, host in fleet.usage.hosts.items()}
    readings = dict(fleet.draw.gpu_readings), dict(fleet.draw.host_readings)
    columns = fleet.columns.of_hosts.tobytes(), fleet.columns.of_cards.tobytes()
    return booked, readings, columns, fleet.power.used_watts("rack:r")


@pytest.mark.parametrize("seed", range(5))
def test_a_transaction_leaves_no_trace_however_it_ends(seed):
    chance, planner = random.Random(seed), planner_of(*(node(name, labels={"rack": "r"}) for name in "abc"))
    shapes = [want(2, cpu_milli=1000), want(compute_milli=300), want(4)]
    planner.update.set_limit("rack:r", Limit(20_000))
    held = [grant(planner, chance.choice(shapes)) for _ in range(5)]
    planner.update.set_readings({each.devices[0].uuid: Reading(650, 0) for each in held}, {"a": Reading(5000, 0)})
    before, position = everything(planner.fleet), planner.position
    with suppress(KeyError), planner.what_if() as outer:
        outer.unbook(gone := chance.sample(held, 3))
        outer.lower_readings_for(gone)
        with planner.what_if() as inner:
            inner.book(planner.place(JobDemand(want(2), nodes=2)).placements)
            outer.book(gone[:1])
            assert everything(planner.fleet) != before
            if seed % 2:
                raise KeyError
    assert everything(planner.fleet) == before
    assert planner.changed_rows(position) == set()


def test_nothing_is_booked_for_good_inside_a_transaction():
    planner = planner_of(node("a"))
    with planner.what_if(), pytest.raises(AssertionError, match="left open"):
        grant(planner, want())
