"""Names for the types that recur."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]

Label: TypeAlias = str | int | float
"""A level of a factor, as JSON can hold it."""

Json: TypeAlias = dict[str, Any]
"""An object of a saved fit. A file may hold anything, so its reader checks what it finds."""

# These two come from users, and are of whichever library they use.
Table: TypeAlias = Any
"""A table of pandas, polars, Arrow or Dask, a dict of columns, or an array."""
PerRow: TypeAlias = Any
"""A value for each row: a column's name, several names, any library's column, or one number."""
