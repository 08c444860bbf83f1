"""The copy that a fork starts from."""

from array import array
from copy import copy
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def twin_of(original: T, **given: object) -> T:
    """A copy with containers of its own. What they hold is shared, so a holder of mutable values must copy those.

    The attributes that are `given` are set, and not copied.
    """
    twin = copy(original)
    for name, value in vars(original).items():
        if name in given:
            setattr(twin, name, given[name])
        elif isinstance(value, dict | list | set | np.ndarray):
            setattr(twin, name, value.copy())
        elif isinstance(value, array):
            setattr(twin, name, value[:])
    return twin
