"""Convolutions, pools and matmul. A window operator is a sum over its kernel's taps."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from systolab.compiler.tensor import Array, TensorType
from systolab.sim.golden.arithmetic import Semantics, leading_zeros, saturate, scale, wide

Shape = tuple[int, ...]
Box = tuple[slice, ...]


def dot(a: Array, b: Array) -> Array:
    """The exact matrix product of integers.

    No product or partial sum exceeds `bound`, in whatever order BLAS adds. So a float type that
    holds every integer up to `bound` never rounds.
    """
    bound = a.shape[-1] * _magnitude(a) * _magnitude(b)
    exact = np.float32 if bound <= 2**24 else np.float64 if bound <= 2**53 else np.int64
    return wide(np.matmul(a.astype(exact), b.astype(exact)))


def taps(
    source: Shape, result: Shape, kernel: Shape, stride: Shape, pad: Shape, dilation: Shape = (1, 1)
) -> Iterator[tuple[Shape, Box, Box]]:
    """Each tap that meets the input, with the elements that it reads and the results they go to."""
    axes = zip(source[1:], result[1:], kernel, stride, pad[::2], dilation, strict=False)
    for parts in product(*(_taps_along(*axis) for axis in axes)):
        tap, reads, writes = zip(*parts, strict=True)
        yield tap, (slice(None), *reads), (slice(None), *writes)


def _taps_along(
    elements: int, results: int, kernel: int, stride: int, pad: int, dilation: int
) -> Iterator[tuple[int, slice, slice]]:
    """Result i reads element i × stride - pad + tap × dilation, if there is one."""
    least, greatest = (pad - (results - 1) * stride) // dilation, (pad + elements) // dilation
    for tap in range(max(least, 0), min(greatest + 1, kernel)):
        origin = tap * dilation - pad
        first, last = (
            max(0, -(origin // stride)),
            min(results - 1, (elements - 1 - origin) // stride),
        )
        if first <= last:
            reads = slice(origin + first * stride, origin + last * stride + 1, stride)
            yield tap, reads, slice(first, last + 1)


def convolution(
    result: TensorType,
    x: Array,
    weight: Array,
    bias: Array,
    input_zp: int,
    weight_zp: int,
    groups: int = 1,
    **window: Shape,
) -> Array:
    x, weight = _centred(x, input_zp), _centred(weight, weight_zp)
    sums = _biases(result, bias)
    parts = np.split(x, groups, -1), np.split(weight, groups), np.split(sums, groups, -1)
    for tap, read, write in taps(x.shape, result.shape, weight.shape[1:-1], **window):
        for channels, filters, total in zip(*parts, strict=True):
            total[write] += _mix(channels[read], np.moveaxis(filters, 0, -1)[tap])
    return sums


def depthwise_conv2d(
    result: TensorType,
    x: Array,
    weight: Array,
    bias: Array,
    input_zp: int,
    weight_zp: int,
    **window: Shape,
) -> Array:
    x, weight = _centred(x, input_zp), _centred(weight, weight_zp)
    sums = _biases(result, bias)
    for tap, read, write in taps(x.shape, result.shape, weight.shape[:2], **window):
        products = x[read][..., None] * weight[tap]
        sums[write] += products.reshape(*products.shape[:3], -1)
    return sums


def transpose_conv2d(
    result: TensorType,
    x: Array,
    weight: Array,
    bias: Array,
    out_pad: Shape,
    stride: Shape,
    input_zp: int,
    weight_zp: int,
) -> Array:
    """Each element is added where a convolution of the result would have read it."""
    x, weight = _centred(x, input_zp), _centred(weight, weight_zp)
    sums = _biases(result, bias)
    pad = tuple(-side for side in out_pad)
    for tap, write, read in taps(result.shape, x.shape, weight.shape[1:3], stride, pad):
        sums[write] += _mix(x[read], np.moveaxis(weight, 0, -1)[tap])
    return sums


def matmul(_: TensorType, a: Array, b: Array, a_zp: int, b_zp: int) -> Array:
    return dot(_centred(a, a_zp), _centred(b, b_zp))


def avg_pool2d(
    result: TensorType, x: Array, input_zp: int, output_zp: int, **window: Shape
) -> Array:
    sums, count = np.zeros(result.shape, np.int64), np.zeros((*result.shape[:3], 1), np.int64)
    for _, read, write in taps(x.shape, result.shape, **window):
        sums[write] += wide(x[read]) - input_zp
        count[write] += 1
    bits = 32 - leading_zeros(count - 1)
    reciprocal = ((1 << 30) + 1 << bits) // count
    return saturate(scale(sums, reciprocal, 30 + bits) + output_zp, result.dtype)


def max_pool2d(result: TensorType, x: Array, **window: Shape) -> Array:
    greatest = np.full(result.shape, result.dtype.limits[0], x.dtype)
    for _, read, write in taps(x.shape, result.shape, **window):
        greatest[write] = np.maximum(greatest[write], x[read])
    return greatest


def _centred(values: Array, zero_point: int) -> Array:
    return values.astype(np.int32) - zero_point


def _biases(result: TensorType, bias: Array) -> Array:
    return np.full(result.shape, bias, np.int64)


def _mix(pixels: Array, filters: Array) -> Array:
    """Pixels [..., C] times one tap's filters [C, K]."""
    return dot(pixels.reshape(-1, pixels.shape[-1]), filters).reshape(*pixels.shape[:-1], -1)


def _magnitude(values: Array) -> int:
    return max(-int(values.min()), int(values.max()))


SEMANTICS: dict[str, Semantics] = {
    "conv2d": convolution,
    "conv3d": convolution,
    "depthwise_conv2d": depthwise_conv2d,
    "transpose_conv2d": transpose_conv2d,
    "matmul": matmul,
    "avg_pool2d": avg_pool2d,
    "max_pool2d": max_pool2d,
}
