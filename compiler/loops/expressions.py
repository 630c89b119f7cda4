"""Making, searching and rewriting the loop IR's expressions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from operator import is_not

from systolab.compiler.loops.ir import (
    Affine,
    Apply,
    Axis,
    Block,
    Const,
    Expr,
    Read,
    used_axes,
    walk,
)

Operand = Expr | int | float


def apply(op: str, *args: Operand) -> Expr:
    """A scalar operation; numbers become constants, and adding or taking off 0 is left out."""
    exprs = tuple(Const(arg) if isinstance(arg, int | float) else arg for arg in args)
    if op in ("add", "sub") and exprs[1] == Const(0):
        return exprs[0]
    return Apply(op, exprs)


def own(axes: Iterable[Axis]) -> tuple[Affine, ...]:
    """Each axis as an index."""
    return tuple(Affine(((axis.name, 1),)) for axis in axes)


def extents_of(block: Block) -> dict[str, int]:
    """The extent of every axis, the reduction's last."""
    axes = block.axes + block.reduction.axes if block.reduction else block.axes
    return {axis.name: axis.extent for axis in axes}


def parts_of(block: Block) -> list[Expr]:
    """Every expression inside a block's term and value."""
    return [*(walk(block.reduction.term) if block.reduction else ()), *walk(block.value)]


def reads_of(block: Block) -> list[Read]:
    return [part for part in parts_of(block) if isinstance(part, Read)]


def axes_in(expr: Expr) -> set[str]:
    return set(used_axes(expr))


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Applies `rule` to every part, innermost first. What it leaves alone stays the same object."""
    if isinstance(expr, Apply):
        args = [rewrite(arg, rule) for arg in expr.args]
        if any(map(is_not, args, expr.args)):
            expr = Apply(expr.op, tuple(args))
    elif isinstance(expr, Read):
        indices = [rewrite(index, rule) for index in expr.indices]
        if any(map(is_not, indices, expr.indices)):
            expr = Read(expr.buffer, tuple(indices), expr.fill)
    return rule(expr)


def rewrite_block(block: Block, rule: Callable[[Expr], Expr]) -> Block:
    """Applies `rule` to every part of the term and of the value."""
    reduction = block.reduction and replace(
        block.reduction, term=rewrite(block.reduction.term, rule)
    )
    return replace(block, value=rewrite(block.value, rule), reduction=reduction)


def compose(index: Affine, axes: Mapping[str, Affine]) -> Affine:
    """The index with other indices in place of its axes."""
    if len(index.terms) == 1 and index.terms[0][1] == 1 and not index.offset:
        return axes[index.terms[0][0]]
    offset, coefficients = index.offset, dict[str, int]()
    for axis, step in index.terms:
        offset += step * axes[axis].offset
        for name, inner in axes[axis].terms:
            coefficients[name] = coefficients.get(name, 0) + step * inner
    return Affine.of(offset, **coefficients)


def substitute(expr: Expr, axes: Mapping[str, Affine]) -> Expr:
    """The expression with indices in place of all its axes."""
    if all(it.terms == ((axis, 1),) and not it.offset for axis, it in axes.items()):
        return expr
    return rewrite(expr, lambda part: compose(part, axes) if isinstance(part, Affine) else part)
