from hypothesis import given
from hypothesis import strategies as st

from rackwise_node.monitor.overuse import CROWDING_SECONDS, TOLERANCE_MIB, Overuse, overuse

_MIB = st.integers(0, 4000)


def test_a_job_gets_less_time_once_it_is_in_memory_that_a_neighbour_has_booked():
    shares = {"a": 1000, "b": 5000}
    assert overuse(8000, shares, {"a": 1000 + TOLERANCE_MIB, "nobody's": 7000}) == {}
    assert overuse(8000, shares, {"a": 3000}) == {"a": Overuse(3000, 1000, False)}
    assert overuse(8000, shares, {"a": 3001}) == {"a": Overuse(3001, 1000, True)}
    assert not overuse(1000, {"a": 1000}, {"a": 3000})["a"].crowds_neighbours
    assert [Overuse(3000, 1000, each).allowed_seconds(30) for each in (False, True)] == [30, CROWDING_SECONDS]


@given(st.dictionaries(st.sampled_from("abcd"), st.tuples(_MIB, _MIB)), _MIB)
def test_no_job_answers_for_what_another_uses(jobs, card_mib):
    shares, used = ({name: each[index] for name, each in jobs.items()} for index in (0, 1))
    assert overuse(card_mib, shares, used).keys() == {
        name for name in jobs if used[name] > shares[name] + TOLERANCE_MIB
    }
