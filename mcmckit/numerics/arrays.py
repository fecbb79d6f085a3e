"""Array annotations. A record reads the dtype and rank of its fields from them; all are C-contiguous."""

from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

Vector: TypeAlias = Annotated[Array, np.float64, 1]
Matrix: TypeAlias = Annotated[Array, np.float64, 2]
Tensor: TypeAlias = Annotated[Array, np.float64, 3]
IntVector: TypeAlias = Annotated[Array, np.int64, 1]
IntMatrix: TypeAlias = Annotated[Array, np.int64, 2]
