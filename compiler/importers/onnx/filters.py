"""Convolutions and matrix products: the operators that have the multiply-accumulates."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from systolab.compiler.errors import InputError
from systolab.compiler.graph import quantized
from systolab.compiler.graph.scaling import FixedPoint, Quantized, narrow
from systolab.compiler.graph.transposed import transpose_conv2d
from systolab.compiler.importers.model import check_filter_count
from systolab.compiler.importers.onnx import shapes
from systolab.compiler.importers.onnx.constants import QuantizedArray, Static, real
from systolab.compiler.importers.onnx.elementwise import affine_form
from systolab.compiler.importers.onnx.reader import Op
from systolab.compiler.importers.onnx.translation import Translation, Translator
from systolab.compiler.importers.onnx.values import Value
from systolab.compiler.tensor import Array, Constant, DType, TensorType

_MAX_BIAS = 2**30


@dataclass(frozen=True)
class _Filters:
    """A layer's constants, with filters along the first axis. It gives sums × scales + offsets."""

    centred: Array | None  # the weights less their zero points; None for float weights
    shape: shapes.Shape
    scales: Array
    offsets: Array

    @staticmethod
    def of(weights: Static, x: Quantized, arrange: Callable[[Array], Array]) -> "_Filters":
        shape = arrange(np.broadcast_to(np.int8(0), weights.shape)).shape
        check_filter_count(shape[0])
        offsets = np.zeros(shape[0])
        if isinstance(weights, QuantizedArray) and weights.values.itemsize == 1:
            scales = arrange(np.broadcast_to(weights.scales, weights.shape)).reshape(shape[0], -1)
            if (scales != scales[:, :1]).any():
                raise InputError("its weights' scales must be one in all, or one for each filter")
            centred = weights.values.astype(np.int16) - weights.zero_points.astype(np.int16)
            return _Filters(arrange(centred), shape, np.float32(x.scale) * scales[:, 0], offsets)
        if isinstance(weights, QuantizedArray):
            raise InputError(f"its weights are {weights.values.dtype.name}; quantise them to int8")
        return _Filters(None, shape, np.full(shape[0], x.scale / 1024), offsets)

    def then(self, gains: Array | float, offsets: Array | float = 0.0) -> "_Filters":
        """These filters, followed by y × gains + offsets."""
        if self.centred is None:
            return self
        return replace(self, scales=self.scales * gains, offsets=self.offsets * gains + offsets)

    def as_weights(self) -> list[quantized.Weights]:
        """int8 weights with one zero point: two sets, to be added, if they span 9 bits."""
        if self.centred is None:
            type = TensorType(self.shape, DType.I8)
            zeros = Constant(type, partial(np.zeros, self.shape, np.int8))
            return [quantized.Weights(zeros, self.scales)]
        if not np.isfinite([self.scales, self.offsets]).all():
            raise InputError("its bias or scales are not finite")
        # A filter that is all but switched off is only its bias, at a scale that can hold it.
        floor = np.abs(self.offsets) / _MAX_BIAS
        scales = np.maximum(np.abs(self.scales), floor)
        signs = np.sign(self.scales) * (scales > floor)
        centred = self.centred * signs.astype(np.int16).reshape(-1, *[1] * (len(self.shape) - 1))
        bias = np.rint(self.offsets / np.where(scales > 0, scales, 1)).astype(np.int32)
        parts = [centred]
        if centred.max() - centred.min() > 255:
            parts = [centred // 2, centred - centred // 2]
        return [
            quantized.Weights(
                Constant.of((part + (zero_point := _zero_point(part))).astype(np.int8)),
                scales,
                zero_point,
                Constant.of(bias * (part is parts[0])),
            )
            for part in parts
        ]

    def is_plain_sum(self) -> bool:
        """Whether the sums and their bias are the result itself, with no rescale."""
        return bool((self.scales == 1).all() and np.abs(self.offsets).max() < _MAX_BIAS)

    def bound(self) -> float:
        """No result is further from 0."""
        if self.centred is None:
            return 1.0
        sums = 255 * np.abs(self.centred).reshape(self.shape[0], -1).sum(1)
        return float((sums * np.abs(self.scales) + np.abs(self.offsets)).max())


def _zero_point(centred: Array) -> int:
    return min(max(0, -128 - int(centred.min())), 127 - int(centred.max()))


def _weights(t: Translation, op: Op) -> Static:
    if (weights := t.known.get(op.input(1))) is None:
        raise InputError("its weights must be constants")
    return weights


def _with_bias(t: Translation, op: Op, filters: _Filters, gain: float = 1.0) -> _Filters:
    """An int32 bias counts in the sums' own steps; any other is real."""
    if (bias := t.constant(op, 2)) is None:
        return filters
    if bias.size not in (1, filters.shape[0]) or bias.size not in (1, *bias.shape[-1:]):
        raise InputError("its bias must have one value for each filter")
    stored = t.known[op.input(2)]
    if isinstance(stored, QuantizedArray):
        bias = real(replace(stored, scales=stored.scales.astype(np.float64)))
    steps = filters.scales.astype(np.float64) if bias.dtype.kind == "i" else gain
    return replace(filters, offsets=filters.offsets + bias.reshape(-1) * steps)


def _absorb(
    t: Translation, op: Op, filters: _Filters, rank: int, axis: int
) -> tuple[_Filters, str]:
    """Folds in each following bias or batch normalisation, and gives the last one's result."""
    name = op.outputs[0]
    while len(readers := t.readers.get(name, [])) == 1 and name not in t.network.outputs:
        if (form := affine_form(t, readers[0], name, rank)) is None:
            break
        if any(len(x.shape) != rank or x.size != x.shape[axis] for x in form):
            break
        folded = filters.then(*(x.reshape(-1) for x in form))
        if op.attr("integer", 0) and not folded.is_plain_sum():
            break
        filters, name = folded, readers[0].outputs[0]
        t.absorbed.add(name)
    return filters, name


def _convolve(
    t: Translation, op: Op, x: Quantized, filters: _Filters, name: str, **window: Any
) -> Quantized:
    """Filters are [K, R, S, C / groups]."""
    builder, (count, *kernel, depth) = t.builder, filters.shape
    depthwise = depth == 1 and window.get("groups", 1) != 1
    if depthwise:
        t.relabel(op="depthwise_conv2d")
        window.pop("groups")
    parts, sums = filters.as_weights(), []
    for weights in parts:
        values = weights.values
        if depthwise:
            channels = builder.types[x.name].shape[3]
            if count % channels or op.attr("group", channels) != channels:
                raise InputError("its input and weights differ in channels")
            values = values.transposed((1, 2, 0, 3)).reshaped(
                (*kernel, channels, count // channels)
            )
        bias = weights.bias or Constant.of(np.zeros(count, np.int32))
        sums.append(
            builder.add(
                "depthwise_conv2d" if depthwise else "conv2d",
                x.name,
                *map(builder.constant, (values, bias)),
                input_zp=x.zero_point,
                weight_zp=weights.zero_point,
                **window,
            )
        )
    if len(sums) > 1:
        t.relabel(macs=builder.types[sums[0]].size * math.prod(filters.shape[1:]))
        t.network.notes.append(
            "Weights with a zero point for each filter span 9 bits, so their layers run twice; "
            "symmetric int8 weights avoid that"
        )
    total = builder.add("add", *sums) if len(sums) > 1 else sums[0]
    if op.attr("integer", 0):
        return Quantized(total, 1.0)
    output = t.output(name, filters.bound())
    y = narrow(builder, total, FixedPoint.of(output.ratio(parts[0].scales)), output)
    if filters.centred is None:
        t.guesses.add(y.name)
    return y


def _define(t: Translation, op: Op, name: str, value: Value) -> None:
    t.define(name, replace(value, element=np.dtype(np.int32)) if op.attr("integer", 0) else value)


def _kernels_last(weights: Array) -> Array:
    """[K, C, R, S], or [K, C, S], as [K, R, S, C]."""
    planar = weights.reshape(*weights.shape[:2], *shapes.planar(weights.shape[2:]))
    return planar.transpose(0, 2, 3, 1)


def _conv(t: Translation, op: Op) -> None:
    (x, extents), weights = t.image(op.input(0)), _weights(t, op)
    window = shapes.window(op, extents, weights.shape[2:])
    filters = _with_bias(t, op, _Filters.of(weights, x, _kernels_last))
    filters, name = _absorb(t, op, filters, len(weights.shape), axis=1)
    y = _convolve(t, op, x, filters, name, groups=op.attr("group", 1), **window)
    _define(t, op, name, t.from_image(y, extents))


def _conv_transpose(t: Translation, op: Op) -> None:
    (x, extents), weights = t.image(op.input(0)), _weights(t, op)
    kernel, mode = weights.shape[2:], op.attr("auto_pad", "NOTSET")
    window = shapes.window(replace(op, attrs={**op.attrs, "auto_pad": ""}), extents, kernel)
    if op.attr("group", 1) != 1 or window["dilation"] != (1, 1):
        raise InputError("a ConvTranspose with groups or dilation is not supported")
    stride = window["stride"]
    extra = (0, *op.ints("output_padding", [0] * len(extents)))[-2:]
    size = op.ints("output_shape")[-len(extents) :]
    if not size and mode.startswith("SAME"):
        size = tuple(n * step for n, step in zip(extents, stride[-len(extents) :], strict=True))
    out_pad: list[int] = []
    for at, (extent, taps) in enumerate(zip(*map(shapes.planar, (extents, kernel)), strict=True)):
        before, after = window["pad"][2 * at : 2 * at + 2]
        if size:
            total = (extent - 1) * stride[at] + taps + extra[at] - shapes.planar(size)[at]
            before = max(total + (mode != "SAME_UPPER"), 0) // 2
            after = total - before
        out_pad += -before, extra[at] - after
    filters = _Filters.of(weights, x, lambda w: _kernels_last(w.swapaxes(0, 1)))
    filters, name = _absorb(t, op, _with_bias(t, op, filters), len(weights.shape), axis=1)
    check_filter_count(filters.shape[0] * math.prod(stride))  # each phase has its own
    part, *rest = filters.as_weights()
    if rest:
        raise InputError("a ConvTranspose's weights must have one zero point for all filters")
    t.relabel(macs=t.builder.types[x.name].size * math.prod(filters.shape[:3]))
    output = t.output(name, filters.bound())
    y = transpose_conv2d(
        t.builder, replace(x, scale=1.0), part, output, stride=stride, out_pad=out_pad
    )
    if filters.centred is None:
        t.guesses.add(y.name)
    t.define(name, t.from_image(y, extents))


def _product(t: Translation, op: Op) -> None:
    if op.input(1) not in t.known:
        return _product_of_activations(t, op)
    a, weights = t.narrow(op.input(0)), _weights(t, op)
    if op.attr("transA", 0):
        a = t.layouts.value(t.layouts.arrange(a, (0, 1)), (1, 0))
    if len(weights.shape) > 2:
        return _batched_product(t, op, a, weights)
    t.relabel(op="fully_connected")
    depth = a.shape[-1]
    places: Array | slice = slice(None)
    if weights.shape[-1 if op.attr("transB", 0) else 0] != depth:
        raise InputError(f"{list(a.shape)} cannot be multiplied by {list(weights.shape)}")
    view, x = t.layouts.view(a), a.stored
    if len(a.shape) == 2 and len(view) > 2 and (a.axes[0], view[0]) == (0, a.shape[0]):
        # A flattened image stays as it is stored, and the weights take its order.
        if isinstance(weights, QuantizedArray):
            places = np.arange(depth).reshape(1, *view[1:]).transpose(np.argsort(a.axes)).ravel()
    else:
        x = t.layouts.arrange(a, range(len(a.shape)))

    def arrange(w: Array) -> Array:
        return (w if op.attr("transB", 0) else w.T).reshape(-1, 1, 1, depth)[..., places]

    filters = _Filters.of(weights, x, arrange).then(op.attr("alpha", 1.0))
    filters = _with_bias(t, op, filters, op.attr("beta", 1.0))
    shape = (*a.shape[:-1], *filters.shape[: len(weights.shape) - 1])
    name = op.outputs[0]
    if len(weights.shape) == 2:
        filters, name = _absorb(t, op, filters, len(shape), axis=-1)
    x = t.layouts.reshape(x, (math.prod(a.shape[:-1]), 1, 1, depth))
    y = t.layouts.reshape(_convolve(t, op, x, filters, name), shape)
    return _define(t, op, name, t.layouts.value(y, range(len(shape))))


def _batched_product(t: Translation, op: Op, a: Value, weights: Static) -> None:
    """Each matrix of a constant batch is one group of a convolution."""
    *batch, rows, depth = a.shape
    if weights.shape[:-1] != (*batch, depth):
        raise InputError(f"{list(a.shape)} times a constant {list(weights.shape)} is not supported")
    order = (len(batch), *range(len(batch)), len(batch) + 1)
    x = t.layouts.reshape(t.layouts.arrange(a, order), (rows, 1, 1, math.prod(batch) * depth))
    filters = _Filters.of(weights, x, lambda w: w.swapaxes(-1, -2).reshape(-1, 1, 1, depth))
    y = _convolve(t, op, x, filters, op.outputs[0], groups=math.prod(batch))
    y = t.layouts.reshape(y, (rows, *batch, weights.shape[-1]))
    _define(t, op, op.outputs[0], t.layouts.value(y, order))


def _product_of_activations(t: Translation, op: Op) -> None:
    a, b = t.narrow(op.input(0)), t.narrow(op.input(1))
    if op.kind == "Gemm" or min(len(a.shape), len(b.shape)) < 2:
        raise InputError("of two activations, only the MatMul of matrices is supported")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def stacked(value: Value) -> Quantized:
        x = t.layouts.arrange(value, range(len(value.shape)))
        own = (1,) * (len(batch) + 2 - len(value.shape)) + value.shape
        if own[:-2] != batch:
            multiples = (*np.floor_divide(batch, own[:-2]), 1, 1)
            tiled = t.builder.add("tile", t.layouts.reshape(x, own).name, multiples=multiples)
            x = replace(x, name=tiled)
        return t.layouts.reshape(x, (math.prod(batch), *own[-2:]))

    x, w, shape = stacked(a), stacked(b), (*batch, a.shape[-2], b.shape[-1])
    if op.attr("integer", 0):
        sums = t.builder.add("matmul", x.name, w.name, a_zp=x.zero_point, b_zp=w.zero_point)
        y = Quantized(sums, 1.0)
    else:
        bound = t.bound(x) * t.bound(w) * a.shape[-1]
        y = quantized.matmul(t.builder, x, w, t.output(op.outputs[0], bound))
    _define(t, op, op.outputs[0], t.layouts.value(t.layouts.reshape(y, shape), range(len(shape))))


TRANSLATORS: dict[str, Translator] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    **dict.fromkeys(("Gemm", "MatMul"), _product),
}
