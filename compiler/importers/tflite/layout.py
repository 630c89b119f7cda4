"""Operators that reshape, join, cut and pad tensors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from systolab.compiler.errors import InputError
from systolab.compiler.graph import quantized
from systolab.compiler.graph.scaling import (
    Output,
    Quantized,
    clamp,
    name_unless_clamped,
    round_away,
)
from systolab.compiler.importers.tflite.resampling import pick
from systolab.compiler.importers.tflite.site import Site, Translation, axis_in
from systolab.compiler.importers.tflite.tensors import constant_of, zero_point_of
from systolab.compiler.tensor import DType


def reshape(site: Site) -> Quantized:
    """Also SQUEEZE and EXPAND_DIMS. The result's own shape spares evaluating a computed one."""
    x, result = site.operand(0), site.result()
    size, shape = math.prod(site.shape(x)), list(result.shape)
    if math.prod(shape) != size:
        shape = _stated_shape(site)
        if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
            shape[shape.index(-1)] = size // known
    return site.last_step("reshape", x, shape=shape)


def _stated_shape(site: Site) -> list[int]:
    if site.operator.code == "RESHAPE" and site.holds_values(1):
        return site.integers(1)
    result = site.result()
    open_shape = [
        -1 if (axis,) == result.dynamic[-1:] else n for axis, n in enumerate(result.shape)
    ]
    return list(site.option("NewShape", ()) or open_shape)


def transpose(site: Site) -> Quantized:
    x = site.operand(0)
    rank = len(site.shape(x))
    return site.last_step("transpose", x, perms=[axis_in(i, rank) for i in site.integers(1, rank)])


def concatenation(site: Site) -> Quantized:
    parts = site.operands()
    axis = axis_in(site.option("Axis"), len(site.shape(parts[0])))
    if site.builder.types[parts[0].name].dtype is not DType.I8:
        return site.last_step("concat", parts[0], *(x.name for x in parts[1:]), axis=axis)
    output = site.output()
    names = [_in_scale(site, x, output).name for x in parts]
    joined = site.builder.add("concat", *names, axis=axis, name=name_unless_clamped(output))
    return clamp(site.builder, joined, output)


def _in_scale(site: Site, x: Quantized, output: Output) -> Quantized:
    """Only legacy uint8 models join tensors of different scales; their kernel uses float32."""
    if (x.scale, x.zero_point) == (output.scale, output.zero_point):
        return x
    factor = np.float32(x.scale) * (1 / np.float32(output.scale))
    steps = np.arange(256, dtype=np.float32) * factor - (x.zero_point + 128) * factor
    entries = round_away(steps) + output.zero_point
    return quantized.table(site.builder, x, entries, replace(output, name=None))


def pack(site: Site) -> Quantized:
    parts = site.operands()
    shape = list(site.shape(parts[0]))
    shape.insert(axis := axis_in(site.option("Axis"), len(shape) + 1), 1)
    first, *others = (site.step("reshape", x, shape=shape) for x in parts)
    return site.last_step("concat", first, *(x.name for x in others), axis=axis)


def unpack(site: Site) -> list[Quantized]:
    x = site.operand(0)
    shape = list(site.shape(x))
    shape.pop(axis := axis_in(site.option("Axis"), len(shape)))
    parts = _cut(site, x, axis, [1] * len(site.operator.outputs), named=False)
    return [
        site.step("reshape", part, shape=shape, name=site.result(position).name)
        for position, part in enumerate(parts)
    ]


def split(site: Site) -> list[Quantized]:
    x, count = site.operand(1), len(site.operator.outputs)
    axis = axis_in(site.integers(0, 1)[0], len(site.shape(x)))
    return _cut(site, x, axis, [site.shape(x)[axis] // count] * count)


def split_v(site: Site) -> list[Quantized]:
    x, sizes = site.operand(0), site.integers(1, len(site.operator.outputs))
    axis = axis_in(site.integers(2, 1)[0], len(site.shape(x)))
    rest = site.shape(x)[axis] - sum(sizes) - 1
    return _cut(site, x, axis, [rest if size == -1 else size for size in sizes])


def _cut(
    site: Site, x: Quantized, axis: int, sizes: Sequence[int], named: bool = True
) -> list[Quantized]:
    size = list(site.shape(x))
    if sum(sizes) != size[axis]:
        raise InputError(f"an extent of {size[axis]} cannot be cut into these {len(sizes)} parts")
    parts, start = [], [0] * len(size)
    for position, size[axis] in enumerate(sizes):
        name = site.result(position).name if named else None
        parts.append(site.step("slice", x, start=start, size=size, name=name))
        start[axis] += size[axis]
    return parts


def slice_(site: Site) -> Quantized:
    x = site.operand(0)
    shape = site.shape(x)
    start, size = site.integers(1, len(shape)), site.integers(2, len(shape))
    size = [whole - at if n == -1 else n for whole, at, n in zip(shape, start, size, strict=True)]
    return site.last_step("slice", x, start=start, size=size)


def strided_slice(site: Site) -> Quantized:
    x = site.operand(0)
    spans, result = _spans(site, site.shape(x))
    start = [span.start if span.step == 1 else 0 for span in spans]
    size = [
        len(span) if span.step == 1 else n for span, n in zip(spans, site.shape(x), strict=True)
    ]
    if tuple(size) != site.shape(x):
        x = site.step("slice", x, start=start, size=size)
    for axis, span in enumerate(spans):
        if span.step != 1:
            x = pick(site, x, axis, span)
    return site.last_step("reshape", x, shape=result)


def _spans(site: Site, shape: Sequence[int]) -> tuple[list[range], list[int]]:
    """What a strided slice takes of each axis, and its result's shape."""
    begin = site.integers(1)
    end, strides = site.integers(2, len(begin)), site.integers(3, len(begin))
    spans: list[range] = []
    result: list[int] = []

    def masked(mask: str, position: int) -> bool:
        return bool(site.option(f"{mask}Mask") >> position & 1)

    for i, (first, last, step) in enumerate(zip(begin, end, strides, strict=True)):
        if masked("Ellipsis", i):
            later = sum(not masked("NewAxis", j) for j in range(i + 1, len(begin)))
            result += (whole := shape[len(spans) : max(len(shape) - later, 0)])
            spans += map(range, whole)
        elif masked("NewAxis", i):
            result.append(1)
        elif step == 0 or len(spans) == len(shape):
            raise InputError("it has a stride of 0, or slices more axes than there are")
        else:
            stop = None if masked("End", i) else last + first * site.option("Offset")
            cut = slice(None if masked("Begin", i) else first, stop, step)
            if masked("ShrinkAxis", i):
                spans.append(range(shape[len(spans)])[cut.start :][:1])
            else:
                spans.append(range(shape[len(spans)])[cut])
                result.append(len(spans[-1]))
    rest = shape[len(spans) :]
    return [*spans, *map(range, rest)], [*result, *rest]


def pad(site: Site) -> Quantized:
    x = site.operand(0)
    padding, value = site.integers(1, 2 * len(site.shape(x))), zero_point_of(site.result())
    if site.has(2):
        if not site.is_constant(2) or math.prod(site.tensor(2).shape) != 1:
            raise InputError("the value to pad with must be one constant")
        value = constant_of(site.tensor(2)).array.item()
    return site.last_step("pad", x, padding=padding, value=value)


def tile(site: Site) -> Quantized:
    return site.last_step("tile", site.operand(0), multiples=site.integers(1))


def depth_to_space(site: Site) -> Quantized:
    x, block = site.operand(0, rank=4), max(site.option("BlockSize"), 1)
    n, h, w, c = site.shape(x)
    return _shuffle(
        site, x, (n * h, w, block, c // block), (n, h * block, w * block, c // block**2)
    )


def space_to_depth(site: Site) -> Quantized:
    x, block = site.operand(0, rank=4), max(site.option("BlockSize"), 1)
    n, h, w, c = site.shape(x)
    h, w = h // block, w // block
    return _shuffle(site, x, (n * h, block, w, block * c), (n, h, w, c * block**2))


def _shuffle(site: Site, x: Quantized, view: Sequence[int], result: Sequence[int]) -> Quantized:
    x = site.step("transpose", site.step("reshape", x, shape=view), perms=(0, 2, 1, 3))
    return site.last_step("reshape", x, shape=result)


TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), reshape),
    "TRANSPOSE": transpose,
    "CONCATENATION": concatenation,
    "PACK": pack,
    "UNPACK": unpack,
    "SPLIT": split,
    "SPLIT_V": split_v,
    "SLICE": slice_,
    "STRIDED_SLICE": strided_slice,
    **dict.fromkeys(("PAD", "PADV2"), pad),
    "TILE": tile,
    "DEPTH_TO_SPACE": depth_to_space,
    "SPACE_TO_DEPTH": space_to_depth,
}
