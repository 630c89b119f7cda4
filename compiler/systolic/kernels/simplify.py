"""Strips from an expression what cannot change its value, given the ranges of its operands."""

import math

from systolab.compiler.kit import Apply, Const, Expr, Function, Read

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)


def within(inner: Bounds, outer: Bounds) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def simplify(expr: Expr, function: Function, acc: Bounds = UNBOUNDED) -> tuple[Expr, Bounds]:
    """An equal expression, and bounds on its value. A rescale that is exact becomes a `mul`."""
    if isinstance(expr, Const):
        return expr, (expr.value, expr.value)
    if isinstance(expr, Read):
        return expr, function.buffers[expr.buffer].type.dtype.limits
    if not isinstance(expr, Apply):
        return expr, acc
    args, bounds = zip(*(simplify(arg, function, acc) for arg in expr.args), strict=True)
    (low, high), same = bounds[0], (args[0], bounds[0])
    numbers = [arg.value if isinstance(arg, Const) else None for arg in args[1:]]
    match expr.op, *numbers:
        case ("add" | "sub", 0) | ("mul", 1):
            return same
        case "add", _:
            return Apply("add", args), (low + bounds[1][0], high + bounds[1][1])
        case "sub", _:
            return Apply("sub", args), (low - bounds[1][1], high - bounds[1][0])
        case "mul", int(factor) if factor > 0:
            return Apply("mul", args), (low * factor, high * factor)
        case "clamp", int(least), int(most):
            if within(bounds[0], (least, most)):
                return same
            return Apply("clamp", args), (min(max(low, least), most), max(min(high, most), least))
        case "wrap", int(least), int(most):
            return (
                same if within(bounds[0], (least, most)) else (Apply("wrap", args), (least, most))
            )
        case str(op), int(multiplier), int(shift) if op.startswith("scale_") and multiplier > 0:
            if multiplier % (1 << shift) == 0:
                return simplify(Apply("mul", (args[0], Const(multiplier >> shift))), function, acc)
            ratio = multiplier / (1 << shift)
            return Apply(op, args), (low * ratio - 2, high * ratio + 2)
    return Apply(expr.op, args), UNBOUNDED
