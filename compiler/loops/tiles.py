"""Lowers nests to a backend's calls, one tile at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from systolab.compiler.errors import Refusal
from systolab.compiler.loops.expressions import compose, extents_of, rewrite_block
from systolab.compiler.loops.ir import Affine, Axis, Block, Function, Loop, Nest, Statement

if TYPE_CHECKING:
    from systolab.compiler.context import Context


def lower_tiles(function: Function, context: "Context") -> Function:
    """A loop pass: each tile becomes what its micro-kernel's `lower(match, context)` gives.

    A nest with a tile that none matches stays as loops, and `attrs["fallbacks"]` says why.
    """
    body: list[Statement] = []
    fallbacks = {}
    for statement in function.body:
        lowered = _lower(statement, function, context) if isinstance(statement, Nest) else None
        if isinstance(lowered, Refusal):
            fallbacks[lowered.subject] = lowered.reason
        body += lowered if isinstance(lowered, list) else [statement]
    return replace(function, body=tuple(body), attrs={**function.attrs, "fallbacks": fallbacks})


def _lower(nest: Nest, function: Function, context: "Context") -> list[Statement] | Refusal:
    if not {loop.axis for loop in nest.loops} <= {axis.name for axis in nest.block.axes}:
        return Refusal(nest.block.name, "its reduction is cut into tiles")
    statements: list[Statement] = []
    for tile in _tiles(nest.block, nest.loops):
        choice = context.select_kernel(tile, function, nest.kernel)
        if isinstance(choice, Refusal):
            return Refusal(nest.block.name, choice.reason)
        statements += choice.kernel.lower(choice.match, context)
    return statements


def _tiles(block: Block, loops: tuple[Loop, ...]) -> Iterator[Block]:
    """Each tile as a smaller block of the same form: its start is in the indices' offsets."""
    if not loops:
        yield block
        return
    axis, step, extent = loops[0].axis, loops[0].step, extents_of(block)[loops[0].axis]
    for start in range(0, extent, step):
        yield from _tiles(_narrowed(block, Axis(axis, min(step, extent - start)), start), loops[1:])


def _narrowed(block: Block, axis: Axis, start: int) -> Block:
    moved = {name: Affine(((name, 1),), start * (name == axis.name)) for name in extents_of(block)}
    return replace(
        rewrite_block(block, lambda it: compose(it, moved) if isinstance(it, Affine) else it),
        axes=tuple(axis if it.name == axis.name else it for it in block.axes),
        indices=tuple(compose(index, moved) for index in block.indices),
    )
