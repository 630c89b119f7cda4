"""Operators that move elements, and resizing."""

from collections.abc import Callable
from functools import reduce

from systolab.compiler.loops.builder import BlockBuilder, axes_of
from systolab.compiler.loops.expressions import apply, own
from systolab.compiler.loops.ir import Acc, Affine, Axis, Expr, Reduction
from systolab.compiler.tensor import DType


def _shifted(b: BlockBuilder, offsets: list[int]) -> list[Affine]:
    return [Affine(index.terms, offset) for index, offset in zip(own(b.axes), offsets, strict=True)]


def _concat(b: BlockBuilder) -> None:
    offsets = [0] * len(b.axes)
    for operand in range(len(b.node.inputs)):
        shape = b.type(operand).shape
        b.block(b.read(operand, *own(b.axes)), axes=axes_of(shape), indices=_shifted(b, offsets))
        offsets[b.attrs["axis"]] += shape[b.attrs["axis"]]


def _pad(b: BlockBuilder) -> None:
    fill = (float if b.result.dtype is DType.F32 else int)(b.attrs["value"])
    b.block(b.read(0, *_shifted(b, [-before for before in b.attrs["padding"][::2]]), fill=fill))


def _slice(b: BlockBuilder) -> None:
    b.block(b.read(0, *_shifted(b, list(b.attrs["start"]))))


def _reverse(b: BlockBuilder) -> None:
    indices, axis = list(own(b.axes)), b.axes[b.attrs["axis"]]
    indices[b.attrs["axis"]] = Affine(((axis.name, -1),), axis.extent - 1)
    b.block(b.read(0, *indices))


def _tile(b: BlockBuilder) -> None:
    places = zip(own(b.axes), b.type().shape, b.attrs["multiples"], strict=True)
    b.block(b.read(0, *(apply("mod", i, size) if times > 1 else i for i, size, times in places)))


def _transpose(b: BlockBuilder) -> None:
    by_source = dict(zip(b.attrs["perms"], own(b.axes), strict=True))
    b.block(b.read(0, *(by_source[dimension] for dimension in sorted(by_source))))


def _gather(b: BlockBuilder) -> None:
    batch, place, channel = own(b.axes)
    b.block(b.read(0, batch, b.read(1, batch, place), channel))


def _scatter(b: BlockBuilder) -> None:
    """Each place looks for the update that names it, so that it is written only once."""
    batch, place, channel = own(b.axes)
    update = Affine.of(w=1)
    named = apply("select", apply("eq", b.read(1, batch, update), place), update, -1)
    search = Reduction("max", (Axis("w", b.type(1).shape[1]),), named)
    found = b.temporary("update", DType.I32, b.axes[:2], Acc(), search)
    new = b.read(2, batch, apply("max", found, 0), channel)
    b.block(apply("select", apply("ge", found, 0), new, b.element()))


def _resize(b: BlockBuilder) -> None:
    batch, *pixel, channel = own(b.axes)
    neighbours: list[list[tuple[Expr, Expr]]] = []  # in each direction: (index, weight)
    for direction, index in enumerate(pixel):
        unit, step = b.attrs["scale"][2 * direction : 2 * direction + 2]
        place = Affine(((index.terms[0][0], step),), b.attrs["offset"][direction])
        whole, rest = apply("floordiv", place, unit), apply("mod", place, unit)
        last = b.type().shape[1 + direction] - 1
        low, high = (apply("clamp", apply("add", whole, up), 0, last) for up in (0, 1))
        if b.attrs["mode"] == "nearest":
            low = apply("select", apply("ge", apply("mul", rest, 2), unit), high, low)
        neighbours.append([(low, apply("sub", unit, rest)), (high, rest)])
    rows, columns = neighbours
    if b.attrs["mode"] == "nearest":
        b.block(b.read(0, batch, rows[0][0], columns[0][0], channel))
        return
    corners = [
        apply("mul", b.read(0, batch, y, x, channel), apply("mul", down, across))
        for y, down in rows
        for x, across in columns
    ]
    b.block(reduce(lambda total, corner: apply("add", total, corner), corners))


STRATEGIES: dict[str, Callable[[BlockBuilder], None]] = {
    "identity": BlockBuilder.alias,
    "reshape": BlockBuilder.alias,
    "concat": _concat,
    "pad": _pad,
    "slice": _slice,
    "reverse": _reverse,
    "tile": _tile,
    "transpose": _transpose,
    "gather": _gather,
    "scatter": _scatter,
    "resize": _resize,
}
