"""A call changes the fields that it gives or resets, and no other."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise import FieldReset, InvalidArgumentError, Pool, Tenant
from rackwise.patches import patched, patches_between, paths_by_name

NAMES = st.lists(st.sampled_from("abc"), unique=True)
POOLS = st.builds(
    Pool,
    name=st.just("p"),
    tenant=st.sampled_from(["", "a", "b"]),
    users=NAMES,
    fixed_mig_only=st.booleans(),
    max_owner_load=st.sampled_from([None, 0, 0.5]),
)


@given(POOLS, POOLS, POOLS)
def test_a_patch_makes_its_own_change_and_keeps_another_callers(before, after, meanwhile):
    (patch,), resets = patches_between([(before, after)])
    paths = [reset.path for reset in resets]
    assert patched(before, patch, paths) == after
    values = [dict(each.ListFields()) for each in (before, after, meanwhile, patched(meanwhile, patch, paths))]
    for field in Pool.DESCRIPTOR.fields:
        old, new, theirs, result = (each.get(field) for each in values)
        assert result == (theirs if old == new else new)


@pytest.mark.parametrize(
    ("reset", "cause"),
    [
        ({"name": "other"}, "which the call does not set"),
        ({"name": "t", "path": ["qouta"]}, "did you mean quota"),
        ({"name": "t", "path": ["name"]}, "cannot be reset"),
        ({"name": "t", "path": ["users", "ana", "quota", "gpus"]}, "cannot be reset"),
        ({"name": "t", "path": ["max_grace", "seconds"]}, "has no such part"),
    ],
)
def test_a_reset_of_nothing_is_refused(reset, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        paths_by_name([FieldReset(**reset)], Tenant.DESCRIPTOR, {"t"})
