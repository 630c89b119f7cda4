"""ONNX's rules for shapes, axes and windows, across the opsets that spell them differently."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from systolab.compiler.errors import InputError
from systolab.compiler.graph.quantized import same_padding
from systolab.compiler.importers.onnx.reader import Op
from systolab.compiler.tensor import Array

Shape = tuple[int, ...]
Operand = Callable[[Op, int], Array | None]
"""Gives an operator's optional constant operand."""

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")


def axis(given: int, rank: int) -> int:
    if not -rank <= given < rank:
        raise InputError(f"a tensor of rank {rank} has no axis {given}")
    return given % rank


def listed(op: Op, name: str, index: int, operand: Operand) -> Shape:
    """Integers that old opsets give as an attribute, and new ones as an operand."""
    if name in op.attrs or (values := operand(op, index)) is None:
        return op.ints(name)
    if values.size > 1 << 16 or values.dtype.kind not in "iu":
        raise InputError(f"its {name} is not a short list of integers")
    return tuple(values.reshape(-1).tolist())


def permutation(op: Op, rank: int) -> Shape:
    perms = op.ints("perm", range(rank)[::-1])
    if sorted(perms) != list(range(rank)):
        raise InputError(f"{list(perms)} is no order of {rank} axes")
    return perms


def reshaped(op: Op, shape: Shape, operand: Operand) -> Shape:
    """The shape that one of RESHAPES gives."""
    match op.kind:
        case "Flatten":
            at = op.attr("axis", 1)
            return math.prod(shape[:at]), math.prod(shape[at:])
        case "Squeeze":
            ones = [at for at, extent in enumerate(shape) if extent == 1]
            gone = {axis(at, len(shape)) for at in listed(op, "axes", 1, operand) or ones}
            result = [extent for at, extent in enumerate(shape) if at not in gone]
        case "Unsqueeze":
            new, result = listed(op, "axes", 1, operand), list(shape)
            for at in sorted(axis(at, len(shape) + len(new)) for at in new):
                result.insert(at, 1)
        case "Reshape":
            result = list(listed(op, "shape", 1, operand))
            if not op.attr("allowzero", 0):
                result = [extent or shape[at] for at, extent in enumerate(result)]
            if result.count(-1) == 1:
                result[result.index(-1)] = math.prod(shape) // max(-math.prod(result), 1)
        case _:
            return shape
    if math.prod(result) != math.prod(shape) or min(result, default=0) < 0:
        raise InputError(f"{list(shape)} cannot take the shape {result}")
    return tuple(result)


def slices(op: Op, rank: int, operand: Operand) -> tuple[slice, ...]:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (listed(op, key, at, operand) for at, key in enumerate(names, 1))
    result = [slice(None)] * rank
    for at, *bounds in zip(
        axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
    ):
        result[axis(at, rank)] = slice(*bounds)
    return tuple(result)


def window(op: Op, extents: Shape, kernel: Sequence[int]) -> dict[str, Any]:
    """Stride, dilation and pad in two dimensions; a line is an image of one row."""
    rank = len(extents)
    if rank not in (1, 2) or len(kernel) != rank:
        raise InputError(f"its window has {len(kernel)} axes on {rank}; 1 or 2 are supported")
    stride, dilation = op.ints("strides", [1] * rank), op.ints("dilations", [1] * rank)
    pads = op.ints("pads", [0] * 2 * rank)
    if not len(stride) == len(dilation) == len(pads) / 2 == rank or min(*stride, *dilation) < 1:
        raise InputError("its strides, dilations or pads do not fit its input")
    match op.attr("auto_pad", "NOTSET"):
        case "NOTSET" | "":
            pad = [pads[at + side] for at in range(rank) for side in (0, rank)]
        case "VALID":
            pad = [0] * 2 * rank
        case "SAME_UPPER":
            pad = list(same_padding(extents, kernel, stride, dilation))
        case "SAME_LOWER":
            upper = same_padding(extents, kernel, stride, dilation)
            pad = [upper[at ^ 1] for at in range(2 * rank)]
        case other:
            raise InputError(f"auto_pad cannot be {other!r}")
    return {"stride": planar(stride), "dilation": planar(dilation), "pad": (0, 0, *pad)[-4:]}


def planar(extents: Sequence[int]) -> Shape:
    return (1, *extents)[-2:]
