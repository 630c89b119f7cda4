"""Whole-number rounding, for numbers and numpy arrays alike."""

from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

_FLOAT = np.dtype(np.float64)


@overload
def ceil_div(number: int, unit: int) -> int: ...
@overload
def ceil_div(number: NDArray[Any] | float, unit: NDArray[Any] | float) -> NDArray[np.float64]: ...
def ceil_div(number: Any, unit: Any) -> Any:
    if isinstance(number, int) and isinstance(unit, int):
        return -(-number // unit)
    if getattr(number, "dtype", None) is _FLOAT:
        return np.ceil(number / unit)
    return np.ceil(number / unit).astype(np.result_type(number, unit), copy=False)


def align(number: int, unit: int) -> int:
    """The least multiple of `unit` that is no less than the number."""
    return ceil_div(number, unit) * unit


def ceil_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
