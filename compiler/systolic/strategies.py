"""Ways to make an operator's blocks that suit the accelerator better than the default."""

import math

import numpy as np

from systolab.compiler.kit import (
    Acc,
    Affine,
    Block,
    BlockBuilder,
    Buffer,
    Context,
    DType,
    Read,
    Reduction,
    Refusal,
    TensorType,
    apply,
    named_axes,
    own,
)
from systolab.compiler.systolic.names import fresh_name


def repeat_channels(b: BlockBuilder, context: Context) -> Refusal | None:
    """A depthwise filter with a depth multiplier, as a copy of each channel and a plain filter.

    The array makes the copies in one cycle a pixel, and each column then has a channel of its own.
    Left whole, the filter would be a grouped convolution, and take a cycle for each tap.
    """
    source, (*kernel, channels, multiplier) = b.type(), b.type(1).shape
    pixels = math.prod(source.shape[:3])
    taps = math.prod(kernel) * math.prod(b.result.shape[:3])
    if 1 in (channels, multiplier) or taps <= 3 * pixels or not context.enabled("depthwise"):
        return Refusal(b.node.output, "it is as fast without copies")

    name = fresh_name(f"{b.node.output}.repeated", b.graph.types)
    b.buffers[name] = Buffer(TensorType((*source.shape[:3], channels * multiplier), source.dtype))
    one = b.constant("one", TensorType((1,), DType.I8), lambda: np.ones(1))
    axes = named_axes("nyxgk", (*source.shape, multiplier))
    n, y, x, group, _ = own(axes)
    term = apply("mul", b.read(0, n, y, x, group), Read(one, (Affine(),)))
    value = apply("clamp", Acc(), *source.dtype.limits)
    copies = n, y, x, Affine.of(g=multiplier, k=1)
    total = Reduction("add", named_axes("c", (1,)), term)
    b.blocks.append(Block(name, (b.node.layer,), axes, name, copies, value, total))

    attrs, constant = b.attrs, b.graph.constants[b.node.inputs[1]]
    flat = TensorType((*kernel, channels * multiplier), constant.type.dtype)
    reduced = named_axes("rs", kernel)
    channel = Affine.of(c=1)
    weight = Read(b.constant("weights", flat, lambda: constant.array), (*own(reduced), channel))
    directions = zip("yx", "rs", attrs["stride"], attrs["dilation"], attrs["pad"][::2], strict=True)
    window = [Affine.of(-pad, **{out: step, tap: gap}) for out, tap, step, gap, pad in directions]
    pixel = apply("sub", Read(name, (n, *window, channel), attrs["input_zp"]), attrs["input_zp"])
    term = apply("mul", pixel, apply("sub", weight, attrs["weight_zp"]))
    b.block(apply("add", Acc(), b.parameter(2)), Reduction("add", reduced, term))
    return None
