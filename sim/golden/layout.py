"""Operators that move elements about."""

import numpy as np

from systolab.compiler.tensor import Array, TensorType
from systolab.sim.golden.arithmetic import Semantics, require, wide

Shape = tuple[int, ...]


def pad(result: TensorType, x: Array, padding: Shape, value: float) -> Array:
    padded = np.full(result.shape, value, x.dtype)
    padded[_box(padding[::2], x.shape)] = x
    return padded


def gather(_: TensorType, values: Array, indices: Array) -> Array:
    return values[_rows(values, indices)]


def scatter(_: TensorType, values: Array, indices: Array, x: Array) -> Array:
    result = values.copy()
    result[_rows(values, indices)] = x
    return result


def resize(
    result: TensorType, x: Array, scale: Shape, offset: Shape, border: Shape, mode: str
) -> Array:
    """Bilinear results are left scaled by both numerators. `border` only sets the result's size."""
    for axis in (1, 2):
        numerator, denominator = scale[2 * axis - 2 : 2 * axis]
        position = np.arange(result.shape[axis]) * denominator + offset[axis - 1]
        index, fraction = np.divmod(position, numerator)
        before, after = x.take(index, axis, mode="clip"), x.take(index + 1, axis, mode="clip")
        fraction = fraction.reshape(-1, *[1] * (3 - axis))
        if mode == "nearest":
            x = np.where(2 * fraction >= numerator, after, before)
        else:
            x = wide(before) * (numerator - fraction) + wide(after) * fraction
    return x


def _box(start: Shape, size: Shape) -> tuple[slice, ...]:
    return tuple(slice(at, at + extent) for at, extent in zip(start, size, strict=True))


def _rows(values: Array, indices: Array) -> tuple[Array, Array]:
    require((indices >= 0) & (indices < values.shape[1]), "an index is out of range")
    return np.arange(len(values))[:, None], indices


SEMANTICS: dict[str, Semantics] = {
    "concat": lambda _, *parts, axis: np.concatenate(parts, axis),
    "pad": pad,
    "reshape": lambda _, x, shape: x.reshape(shape),
    "reverse": lambda _, x, axis: np.flip(x, axis),
    "slice": lambda _, x, start, size: x[_box(start, size)],
    "tile": lambda _, x, multiples: np.tile(x, multiples),
    "transpose": lambda _, x, perms: x.transpose(perms),
    "gather": gather,
    "scatter": scatter,
    "resize": resize,
}
