"""Pools, means, softmax and the other operators that combine the values along an axis."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from systolab.compiler.errors import InputError
from systolab.compiler.graph import quantized
from systolab.compiler.graph.scaling import Output, Quantized, widen
from systolab.compiler.importers.model import check_shape
from systolab.compiler.importers.onnx import shapes
from systolab.compiler.importers.onnx.reader import Op
from systolab.compiler.importers.onnx.translation import Translation, Translator
from systolab.compiler.tensor import Constant, DType, TensorType

_SOFTMAX_SCALE = 2.0**-14  # of probabilities that the file keeps in float


def _pool(t: Translation, op: Op) -> None:
    name, element = op.outputs[0], t.value(op.input(0)).element
    (x, extents), kernel = t.image(op.input(0)), op.ints("kernel_shape")
    window = shapes.window(op, extents, kernel)
    if window.pop("dilation") != (1, 1) or any(op.outputs[1:]):
        raise InputError("a pool with dilation or with indices is not supported")
    kernel, plane, given = shapes.planar(kernel), shapes.planar(extents), window["pad"]
    if op.attr("ceil_mode", 0):
        window["pad"] = _rounded_up(plane, kernel, window["stride"], given)
    counts_padding = op.attr("count_include_pad", 0) and window["pad"] == given
    if op.kind == "MaxPool":
        y = replace(x, name=t.builder.add("max_pool2d", x.name, kernel=kernel, name=name, **window))
    elif kernel == plane and not any(window["pad"]):
        y = quantized.mean(t.builder, x, (1, 2), t.output(name, t.bound(x)))
    elif counts_padding or not any(window["pad"]):
        # As a convolution it rounds once, and to even, as ONNX does; TOSA's pool does neither.
        check_shape(shape := (*kernel, t.builder.types[x.name].shape[3], 1))
        ones = Constant(TensorType(shape, DType.I8), lambda: np.ones(shape, np.int8))
        weights = quantized.Weights(ones, 1 / math.prod(kernel))
        y = quantized.depthwise_conv2d(t.builder, x, weights, t.output(name, t.bound(x)), **window)
        t.relabel(macs=0)
    elif op.attr("count_include_pad", 0) and any(given):
        raise InputError("an AveragePool with pads, count_include_pad and ceil_mode is unsupported")
    else:
        output = t.wanted.get(name, Output(x.scale, x.zero_point))
        y = quantized.pool(t.builder, "avg_pool2d", x, output, kernel=kernel, **window)
        t.rounded.add(y.name)
    t.define(name, replace(t.from_image(y, extents), element=element))


def _rounded_up(
    extents: Sequence[int], kernel: Sequence[int], stride: Sequence[int], pad: Sequence[int]
) -> tuple[int, ...]:
    """The pads that make room for a last window, if it starts inside the input."""
    pads = list(pad)
    for at, (extent, taps, step) in enumerate(zip(extents, kernel, stride, strict=True)):
        extra = (taps - extent - pads[2 * at] - pads[2 * at + 1]) % step
        if pads[2 * at + 1] + extra < taps:
            pads[2 * at + 1] += extra
    return tuple(pads)


def _reduce(t: Translation, op: Op) -> None:
    name, value = op.outputs[0], t.narrow(op.input(0))
    rank, order = len(value.shape), t.layouts.order(value)
    if op.kind.startswith("Global"):
        given: Sequence[int] = range(2, rank)
    elif op.kind == "ArgMax":
        given = [op.attr("axis", 0)]
    elif not (given := shapes.listed(op, "axes", 1, t.constant)):
        given = range(0 if op.attr("noop_with_empty_axes", 0) else rank)
    axes = {shapes.axis(at, rank) for at in given}
    stored = sorted(map(order.index, axes))
    x, element = t.layouts.arrange(value, order), value.element
    if op.kind == "ArgMax":
        if op.attr("select_last_index", 0):
            raise InputError("select_last_index is not supported")
        y, element = Quantized(t.builder.add("argmax", x.name, axis=stored[0]), 1.0), np.dtype("i8")
        y = t.layouts.reshape(y, [1 if at in axes else value.shape[at] for at in order])
    elif "Max" in op.kind:
        y = x
        for at in stored:
            y = replace(y, name=t.builder.add("reduce_max", y.name, axis=at))
    else:
        if op.kind == "ReduceSum":
            x = replace(x, scale=x.scale * math.prod(value.shape[at] for at in axes))
        y = quantized.mean(t.builder, x, stored, t.output(name, t.bound(x)))
    result = t.layouts.value(y, order, element)
    if not op.attr("keepdims", 1):
        kept = tuple(extent for at, extent in enumerate(value.shape) if at not in axes)
        result = replace(result, shape=kept)
    t.define(name, result)


def _softmax(t: Translation, op: Op) -> None:
    """Float softmax, as nearly as 32 bits allow: two tables of exp(x - max), a sum, a division."""
    name, value, builder = op.outputs[0], t.narrow(op.input(0)), t.builder
    shape = value.shape
    axis = shapes.axis(op.attr("axis", 1 if op.opset < 13 else -1), len(shape))
    if op.opset < 13:  # it works on all the axes from `axis` on
        value = replace(value, shape=(*shape[:axis], math.prod(shape[axis:])))
    order = t.layouts.order(value)
    x, along = t.layouts.arrange(value, order), order.index(axis)
    output = t.output(name, 1.0)
    scale = max(output.scale, _SOFTMAX_SCALE)
    powers = np.exp(-x.scale * np.arange(256)) * 2**30 / max(value.shape[axis], 1 / scale)

    steps = widen(builder, x)
    below = builder.add("sub", builder.add("reduce_max", steps, axis=along), steps)
    terms, shares = (
        t.look_up(np.rint(p).astype(np.int32), below) for p in (powers, powers / scale)
    )
    total = builder.add("reduce_sum", terms, axis=along)
    two = builder.constant(np.full([1] * len(order), 2, np.int32))
    shares = builder.add("add", shares, builder.add("intdiv", total, two))
    y = t.convert(Quantized(builder.add("intdiv", shares, total), scale), output)
    t.define(name, replace(t.layouts.value(y, order), shape=shape))


def _normalisation(t: Translation, op: Op) -> None:
    """These need floating point. A stand-in for the host's work lets the rest be estimated."""
    value = t.narrow(op.input(0))
    stored = replace(value.stored, name=t.builder.add("negate", value.stored.name))
    t.guesses.add(stored.name)
    t.define(op.outputs[0], value.holding(stored))


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(
        ("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceSum", "ReduceMax", "ArgMax"),
        _reduce,
    ),
    "Softmax": _softmax,
    **dict.fromkeys(
        ("LRN", "LayerNormalization", "InstanceNormalization", "GroupNormalization", "LogSoftmax"),
        _normalisation,
    ),
}
