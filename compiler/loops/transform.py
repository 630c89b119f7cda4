"""Changes to a nest's loops. None can change what its block computes."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from systolab.compiler.errors import InputError, Refusal
from systolab.compiler.loops.expressions import extents_of
from systolab.compiler.loops.ir import Function, Loop, Nest

if TYPE_CHECKING:
    from systolab.compiler.context import Context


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


def tensorize(nest: Nest, kernel: str, function: Function, context: "Context") -> Nest | Refusal:
    """Gives the nest's tiles to the micro-kernel of that name, if it matches."""
    choice = context.select_kernel(nest.block, function, kernel)
    return choice if isinstance(choice, Refusal) else replace(nest, kernel=kernel)


def _check(nest: Nest, action: str, axes: list[str]) -> None:
    name, extents = nest.block.name, extents_of(nest.block)
    if nest.copies:
        raise InputError(f"{action}: the copies of {name} are placed; change loops in TIR_PHASE_0")
    for axis in axes:
        if axis not in extents:
            raise InputError(f"{action}: {name} has no axis {axis}, only {', '.join(extents)}")
        if axes.count(axis) > 1:
            raise InputError(f"{action}: the axis {axis} is given twice")
