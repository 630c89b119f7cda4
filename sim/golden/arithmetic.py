"""The integer arithmetic that operators share. Values are worked on in 64 bits."""

from collections.abc import Callable

import numpy as np

from systolab.compiler.errors import InputError
from systolab.compiler.tensor import Array, DType

Semantics = Callable[..., Array]
"""Takes the result's type, the operands and the attributes by name; the caller wraps the result."""


def require(holds: Array | np.bool_, rule: str) -> None:
    """TOSA's REQUIRE, where a value that breaks it leaves no result to give."""
    if not np.all(holds):
        raise InputError(rule)


def wide(value: Array) -> Array:
    return value.astype(np.int64)


def wrap(value: Array, dtype: DType) -> Array:
    """Keeps the bits that the type has."""
    if dtype in (DType.I4, DType.I48):
        value = wide(value) << 64 - dtype.bits >> 64 - dtype.bits
    return np.asarray(value, order="C").astype(dtype.numpy, copy=False)


def saturate(value: Array, dtype: DType) -> Array:
    return np.asarray(np.clip(value, *dtype.limits))


def scale(value: Array, multiplier: Array, shift: Array, rounding: str = "single") -> Array:
    """value × multiplier × 2^-shift, rounded."""
    product = value * multiplier
    half = (1 << shift) >> 1
    if rounding == "double":
        half = half + np.where(value >= 0, 1, -1) * np.where(shift > 31, 1 << 30, 0)
    if rounding == "even":
        half = half - ((half > 0) & ((product >> shift) % 2 == 0))
    return np.asarray((product + half) >> shift)


def leading_zeros(value: Array) -> Array:
    """Of a 32-bit value."""
    _, length = np.frexp(wide(value) & 0xFFFF_FFFF)
    return np.asarray(32 - wide(length))
