"""Convolutions, dense layers, matrix products and pools."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from systolab.compiler.errors import InputError
from systolab.compiler.graph import quantized
from systolab.compiler.graph.quantized import Weights
from systolab.compiler.graph.scaling import Output, Quantized
from systolab.compiler.graph.transposed import transpose_conv2d
from systolab.compiler.importers.model import check_shape
from systolab.compiler.importers.tflite.site import QUANTISED, Site, Translation
from systolab.compiler.importers.tflite.tensors import (
    constant_of,
    scale_of,
    scales_of,
    type_of,
    zero_point_of,
)
from systolab.compiler.tensor import Constant, DType, TensorType

_SAME = 0


def conv_2d(site: Site) -> Quantized:
    x = site.operand(0, QUANTISED, rank=4)
    weights = _weights(site, x, rank=4, channel_axis=0)
    shape = weights.values.type.shape
    window = _window(site, site.shape(x), shape[1:3], _dilation(site))
    groups = max(site.shape(x)[3] // shape[3], 1)
    return quantized.conv2d(site.builder, x, weights, site.output(), groups=groups, **window)


def depthwise_conv_2d(site: Site) -> Quantized:
    x = site.operand(0, QUANTISED, rank=4)
    weights = _weights(site, x, rank=4, channel_axis=3)
    one, rows, columns, filters = weights.values.type.shape
    channels = site.shape(x)[3]
    if one != 1 or filters % channels:
        raise InputError(f"weights {weights.values.type} do not suit {channels} channels")
    values = weights.values.reshaped((rows, columns, channels, filters // channels))
    window = _window(site, site.shape(x), (rows, columns), _dilation(site))
    weights = replace(weights, values=values)
    return quantized.depthwise_conv2d(site.builder, x, weights, site.output(), **window)


def transpose_conv(site: Site) -> Quantized:
    x = site.operand(2, QUANTISED, rank=4)
    weights = _weights(site, x, rank=4, channel_axis=0, bias=3)
    kernel = weights.values.type.shape
    size = site.integers(0, 4) if site.holds_values(0) else type_of(site.result()).shape
    if len(size) != 4:
        raise InputError("its result must have 4 axes")
    window = _window(site, size, kernel[1:3])
    check_shape(size)
    check_shape((*site.shape(x)[:3], *window["stride"], kernel[0]), 4)
    out_pad: list[int] = []
    for axis, step, before in zip((1, 2), window["stride"], window["pad"][::2], strict=True):
        full = (site.shape(x)[axis] - 1) * step + kernel[axis]
        out_pad += -before, size[axis] - full + before
    return transpose_conv2d(site.builder, x, weights, site.output(), window["stride"], out_pad)


def transpose_conv_macs(site: Site) -> int:
    return math.prod(site.tensor(2).shape[:3]) * math.prod(site.tensor(1).shape)


def fully_connected(site: Site) -> Quantized:
    if site.option("WeightsFormat"):
        raise InputError("shuffled weights are not supported")
    x = site.operand(0, QUANTISED)
    weights = _weights(site, x, rank=2, channel_axis=0)
    shape = None
    if site.option("KeepNumDims") or len(site.result().shape) > 2:
        shape = (*site.shape(x)[:-1], weights.values.type.shape[0])
    return quantized.dense(site.builder, x, weights, site.output(), shape)


def batch_matmul(site: Site) -> Quantized:
    a, b = (site.operand(position, QUANTISED) for position in (0, 1))
    if min(len(site.shape(a)), len(site.shape(b))) < 2:
        raise InputError("its operands need at least 2 axes")
    a, b = quantized.same_rank(site.builder, a, b) if _both_vary(site) else (a, b)
    turn_a, turn_b = bool(site.option("AdjX")), bool(site.option("AdjY"))
    output = site.output()
    if _both_vary(site):
        return _matmul(site, _turned(site, a, turn_a), _turned(site, b, turn_b), output)
    if site.is_constant(1):
        return _times_constant(site, _turned(site, a, turn_a), 1, not turn_b, output)
    product = _times_constant(
        site, _turned(site, b, not turn_b), 0, turn_a, replace(output, name=None)
    )
    return _turned(site, product, True, name=output.name)  # a·b is the transpose of bᵀ·aᵀ


def pool_2d(op: str, site: Site) -> Quantized:
    x, output = site.operand(0, QUANTISED, rank=4), site.output()
    kernel = _positive("kernel", site.option("FilterHeight"), site.option("FilterWidth"))
    window = _window(site, site.shape(x), kernel)
    if op == "avg_pool2d" and site.tensor(0).type == "UINT8":  # its sums are never negative
        window.update(input_zp=-128, output_zp=-128)
    raw = Quantized(x.name, output.scale, output.zero_point)
    return quantized.pool(site.builder, op, raw, output, kernel=kernel, **window)


def _weights(site: Site, x: Quantized, rank: int, channel_axis: int, bias: int = 2) -> Weights:
    tensor = site.tensor(1)
    if not site.is_constant(1) or (site.has(bias) and not site.is_constant(bias)):
        raise InputError(f"{site.operator.code} needs constant weights and bias")
    values, scales = constant_of(tensor), scales_of(tensor)
    if len(tensor.shape) != rank or scales.size not in (1, tensor.shape[channel_axis]):
        raise InputError(f"weights {values.type} with {scales.size} scales do not suit it")
    if values.type.dtype is DType.I4 and site.builder.types[x.name].dtype is DType.I16:
        values = values.widened(DType.I8)
    if tensor.type == "UINT8" and scales.size == 1:
        scales = np.array([_in_float32_product(x, scales[0])])
    biases = constant_of(site.tensor(bias)) if site.has(bias) else None
    if biases and site.tensor(bias).data and biases.type.dtype not in (DType.I32, DType.I64):
        raise InputError(f"a bias of type {site.tensor(bias).type} is not supported")
    narrow_sums = biases is not None and biases.type.dtype is DType.I32
    return Weights(values, scales, zero_point_of(tensor), biases, narrow_sums)


def _in_float32_product(x: Quantized, scale: float) -> float:
    """The scale whose product with that of `x` is theirs in float32, as some kernels take it."""
    return float(np.float32(x.scale * scale)) / x.scale


def _positive(what: str, *numbers: int) -> tuple[int, ...]:
    if min(numbers) < 1:
        raise InputError(f"its {what} is {list(numbers)}, and must be at least 1")
    return numbers


def _dilation(site: Site) -> tuple[int, ...]:
    return _positive("dilation", *(site.option(f"Dilation{axis}Factor", 1) for axis in "HW"))


def _window(
    site: Site, image: Sequence[int], kernel: Sequence[int], dilation: Sequence[int] | None = None
) -> dict[str, Any]:
    stride = _positive("stride", site.option("StrideH"), site.option("StrideW"))
    pad: tuple[int, ...] = (0, 0, 0, 0)
    if site.option("Padding") == _SAME:
        pad = quantized.same_padding(image[1:3], kernel, stride, dilation or (1, 1))
    return {"stride": stride, "pad": pad} | ({"dilation": dilation} if dilation else {})


def _both_vary(site: Site) -> bool:
    """Whether neither operand can serve as weights."""
    return not any(site.is_constant(i) and site.tensor(i).type == "INT8" for i in (0, 1))


def _last_two_swapped(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def _turned(site: Site, x: Quantized, turn: bool, **node: Any) -> Quantized:
    perms = _last_two_swapped(len(site.shape(x)))
    return site.step("transpose", x, perms=perms, **node) if turn else x


def _common_stack(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    """The leading axes of two stacks of matrices, broadcast."""
    try:
        stack = np.broadcast_shapes(tuple(a[:-2]), tuple(b[:-2]))
    except ValueError:
        raise InputError(f"the shapes {list(a)} and {list(b)} do not broadcast") from None
    check_shape(stack)
    return stack


def _stacked(site: Site, x: Quantized, stack: tuple[int, ...]) -> Quantized:
    """`x` as [matrices, rows, columns], repeated along the axes where it broadcasts."""
    shape = (1,) * (len(stack) + 2 - len(site.shape(x))) + site.shape(x)
    if shape[:-2] != stack:
        multiples = (*(whole // own for whole, own in zip(stack, shape, strict=False)), 1, 1)
        x = site.step("tile", quantized.reshape(site.builder, x, shape), multiples=multiples)
    return quantized.reshape(site.builder, x, (math.prod(stack), *shape[-2:]))


def _matmul(site: Site, a: Quantized, b: Quantized, output: Output) -> Quantized:
    stack = _common_stack(site.shape(a), site.shape(b))
    a, b = _stacked(site, a, stack), _stacked(site, b, stack)
    b = replace(b, scale=_in_float32_product(a, b.scale))
    y = quantized.matmul(site.builder, a, b, replace(output, name=None))
    return site.last_step("reshape", y, shape=(*stack, *site.shape(y)[1:]))


def _times_constant(
    site: Site, x: Quantized, position: int, turn: bool, output: Output
) -> Quantized:
    """x times the transpose of a constant operand: a dense layer, or a group for each matrix."""
    builder, tensor = site.builder, site.tensor(position)
    matrices = constant_of(tensor)
    if turn:
        matrices = matrices.transposed(_last_two_swapped(len(tensor.shape)))
    stack = _common_stack(site.shape(x), matrices.type.shape)
    (rows, depth), (units, wanted) = site.shape(x)[-2:], matrices.type.shape[-2:]
    if depth != wanted:
        raise InputError(f"it cannot multiply rows of {depth} by columns of {wanted}")
    weights = Weights(matrices, _in_float32_product(x, scale_of(tensor)), zero_point_of(tensor))
    if matrices.type.size == units * depth:
        weights = replace(weights, values=matrices.reshaped((units, depth)))
        return quantized.dense(builder, x, weights, output, (*stack, rows, units))
    groups = math.prod(stack)
    filters = Constant(
        TensorType((groups * units, 1, 1, depth), DType.I8),
        lambda: np.broadcast_to(matrices.array, (*stack, units, depth)),
    )
    x = site.step("transpose", _stacked(site, x, stack), perms=(1, 0, 2))
    x = quantized.reshape(builder, x, (rows, 1, 1, groups * depth))
    weights = replace(weights, values=filters)
    y = quantized.conv2d(builder, x, weights, replace(output, name=None), groups=groups)
    y = site.step(
        "transpose", quantized.reshape(builder, y, (rows, groups, units)), perms=(1, 0, 2)
    )
    return site.step("reshape", y, shape=(*stack, rows, units), name=output.name)


TRANSLATIONS: dict[str, Translation] = {
    "CONV_2D": conv_2d,
    "DEPTHWISE_CONV_2D": depthwise_conv_2d,
    "TRANSPOSE_CONV": transpose_conv,
    "FULLY_CONNECTED": fully_connected,
    "BATCH_MATMUL": batch_matmul,
    "AVERAGE_POOL_2D": partial(pool_2d, "avg_pool2d"),
    "MAX_POOL_2D": partial(pool_2d, "max_pool2d"),
}
