"""Cuts blocks into loops and parts. Nothing here can change what a block computes."""

from collections.abc import Callable
from dataclasses import replace

from systolab.compiler.errors import InputError
from systolab.compiler.loops.expressions import compose, extents_of, rewrite_block
from systolab.compiler.loops.ir import Affine, Axis, Block, Function, Loop, Nest


def map_nests(function: Function, change: Callable[[Nest], Nest]) -> Function:
    """The function with each nest changed."""
    body = tuple(change(it) if isinstance(it, Nest) else it for it in function.body)
    return replace(function, body=body)


def split(nest: Nest, axis: str, *steps: int) -> Nest:
    """Cuts an axis into tiles of each step in turn; with no step, the axis is one tile again.

    The new loops take the place of the axis's old ones. If it had none they go innermost, but
    outside the reduction's.
    """
    _check(nest, "split", [axis])
    if not all(isinstance(step, int) and step > 0 for step in steps):
        raise InputError(f"split: the steps of {axis} must be whole numbers above 0, not {steps}")
    spatial, old = {it.name for it in nest.block.axes}, [loop.axis for loop in nest.loops]
    if axis in old:
        place = old.index(axis)
    else:
        place = [*(axis in spatial and name not in spatial for name in old), True].index(True)
    others = [loop for loop in nest.loops if loop.axis != axis]
    new = [Loop(axis, step) for step in steps]
    return replace(nest, loops=(*others[:place], *new, *others[place:]))


def reorder(nest: Nest, *axes: str) -> Nest:
    """Puts the loops of these axes in this order, outermost first. Other loops keep their place."""
    _check(nest, "reorder", list(axes))
    moved = (loop for loop in nest.loops if loop.axis in axes)
    ordered = iter(sorted(moved, key=lambda loop: axes.index(loop.axis)))
    loops = tuple(next(ordered) if loop.axis in axes else loop for loop in nest.loops)
    return replace(nest, loops=loops)


def restrict(block: Block, axis: str, start: int, stop: int) -> Block:
    """The block over a part of one of its `axes`. The start goes into the indices' offsets."""
    moved = {name: Affine(((name, 1),), start * (name == axis)) for name in extents_of(block)}
    return replace(
        rewrite_block(block, lambda it: compose(it, moved) if isinstance(it, Affine) else it),
        axes=tuple(Axis(axis, stop - start) if it.name == axis else it for it in block.axes),
        indices=tuple(compose(index, moved) for index in block.indices),
    )


def _check(nest: Nest, action: str, axes: list[str]) -> None:
    name, extents = nest.block.name, extents_of(nest.block)
    if nest.copies:
        raise InputError(f"{action}: the copies of {name} are placed; change loops in TIR_PHASE_0")
    for axis in axes:
        if axis not in extents:
            raise InputError(f"{action}: {name} has no axis {axis}, only {', '.join(extents)}")
        if axes.count(axis) > 1:
            raise InputError(f"{action}: the axis {axis} is given twice")
