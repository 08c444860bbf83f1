"""The kinds of numpy array that the planner and its callers pass around."""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Reals = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indexes = NDArray[np.intp]
Rows = slice | Indexes
