"""The class rule, against the rule as it is worded, for random settings and use."""

from fractions import Fraction
from math import floor

from hypothesis import given, settings
from hypothesis import strategies as st

from rackwise_scheduler.admission import Classes, PoolTerms

ratios = st.integers(0, 100).map(lambda percent: Fraction(percent, 100))


@st.composite
def pools(draw):
    terms = PoolTerms(draw(ratios.filter(lambda ratio: 0 < ratio < 1)), draw(ratios), draw(st.none() | ratios))
    gpus, step = draw(st.integers(0, 40)), draw(st.sampled_from([1000, 125]))
    interactive, batch = (step * draw(st.integers(0, gpus * 700 // step + 1)) for _ in range(2))
    return Classes("p", terms, gpus, interactive, batch)


def as_worded(pool, need, batch):
    size, terms = pool.gpus, pool.terms
    held, total = (Fraction(pool.batch_milli + need + more, 1000) for more in (0, pool.interactive_milli))
    if total > size or not batch:
        return total <= size
    share = size - (min(max(floor(size * terms.interactive_ratio), 1), size - 1) if size > 1 else 0)
    cap = share if terms.batch_hard_cap is None else size * terms.batch_hard_cap
    return held <= share and (total / size < terms.high_water_mark or held <= cap)


@settings(max_examples=600)
@given(pools(), st.booleans(), st.integers(1, 40_000))
def test_n_available_means_that_n_is_admitted_and_n_plus_one_is_not(pool, batch, any_need):
    available = pool.available_milli(batch=batch)
    whole = available // 1000 * 1000
    assert available >= 0
    for need in filter(None, (available, available + 1, whole, whole + 1000, any_need)):
        ruling = pool.ruling(need, batch=batch)
        assert ruling.admitted == as_worded(pool, need, batch) == (need <= available)
        assert ruling.reason
        assert ruling.message


def test_each_class_has_at_least_one_card():
    for ratio, reserve in ((Fraction(1, 100), 1000), (Fraction(99, 100), 9000), (Fraction(29, 100), 2000)):
        assert Classes("p", PoolTerms(ratio), 10, 0, 0).reserve_milli == reserve
