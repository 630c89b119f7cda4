"""Reads an expression as what one post-processing stage does: add, scale, offset and clamp."""

from dataclasses import dataclass

from systolab.compiler.kit import Apply, Const, Expr, Function, Read, base_of
from systolab.compiler.systolic.kernels.simplify import UNBOUNDED, Bounds


@dataclass(frozen=True)
class Requantization:
    """clamp(scale((inner + offset + addends) × factor) + zero_point)"""

    inner: Expr
    offset: int
    addends: tuple[Read, ...]  # of constants
    factor: int
    multiplier: Expr
    shift: Expr
    rounding: str
    zero_point: int
    bounds: Bounds
    wrap: Bounds | None  # the wide type that the sum wraps to, which is left to the accumulators
    late_offset: int  # the part of `offset` that is added after that


def is_constant(expr: Expr, function: Function) -> bool:
    if not isinstance(expr, Read):
        return False
    return function.buffers[base_of(function, expr.buffer)].constant is not None


def peel_offset(expr: Expr) -> tuple[Expr, int]:
    """The expression less the numbers that are added to it last, and their sum."""
    match expr:
        case Apply("add" | "sub" as op, (inner, Const(int(number)))):
            inner, offset = peel_offset(inner)
            return inner, offset + (number if op == "add" else -number)
    return expr, 0


def peel(expr: Expr, function: Function, *, biases: bool) -> Requantization:
    """Takes all that fits off a simplified expression. Any expression fits as its own `inner`."""
    low, high = UNBOUNDED
    while isinstance(expr, Apply) and expr.op == "clamp":
        least, most = expr.args[1:]
        if not (isinstance(least, Const) and isinstance(most, Const)):
            break
        low, high = min(max(least.value, low), high), max(min(most.value, high), low)
        expr = expr.args[0]
    expr, zero_point = peel_offset(expr)
    multiplier: Expr = Const(1)
    shift: Expr = Const(0)
    rounding, factor, scaled = "single", 1, False
    if isinstance(expr, Apply) and expr.op.startswith("scale_"):
        rounding, scaled = expr.op.removeprefix("scale_"), True
        expr, multiplier, shift = expr.args
    match expr:
        case Apply("mul", (inner, Const(int(number)))) if number > 0:
            expr, factor, scaled = inner, number, True
    expr, offset = peel_offset(expr)
    if not scaled:
        offset, zero_point = zero_point, 0
    addends, wrap, late_offset = [], None, 0
    while biases and isinstance(expr, Apply):
        if expr.op == "add" and is_constant(expr.args[1], function):
            assert isinstance(expr.args[1], Read)
            addends.append(expr.args[1])
        elif wrap is None and (wrap := _wide_wrap(expr)):
            late_offset = offset
        else:
            break
        expr, more = peel_offset(expr.args[0])
        offset += more
    return Requantization(
        expr,
        offset,
        tuple(addends),
        factor,
        multiplier,
        shift,
        rounding,
        zero_point,
        (low, high),
        wrap,
        late_offset,
    )


def _wide_wrap(expr: Expr) -> Bounds | None:
    """The range that it narrows to, if that has 32 bits or more."""
    match expr:
        case Apply("wrap", (_, Const(least), Const(most))) if least <= -(1 << 31):
            return least, most
    return None
