"""The range of values that an integer expression can take, from types and extents alone."""

import math
from collections.abc import Mapping
from weakref import ref

from systolab.compiler.loops.expressions import apply, extents_of
from systolab.compiler.loops.ir import Affine, Apply, Block, Const, Expr, Function, Read
from systolab.compiler.tensor import DType

Bounds = tuple[int, int]
_Answers = dict[int, tuple[Apply, Bounds]]  # by the `id` of an expression, which it keeps alive
_latest: tuple[ref[Function], Block, _Answers] | None = None

_ANY = DType.I64.limits


def span(index: Affine, extents: Mapping[str, int]) -> Bounds:
    """The least and greatest value of an index."""
    low = high = index.offset
    for axis, step in index.terms:
        if step < 0:
            low += step * (extents[axis] - 1)
        else:
            high += step * (extents[axis] - 1)
    return low, high


def bounds(expr: Expr, function: Function, block: Block) -> Bounds:
    """The least and greatest value of an expression in a block, or a range that holds them."""
    if isinstance(expr, Apply):
        known = _known(function, block)
        if (found := known.get(id(expr))) is None:
            values = _extremes(expr.op, [bounds(arg, function, block) for arg in expr.args])
            found = known[id(expr)] = expr, _range_of(values)
        return found[1]
    if isinstance(expr, Const):
        return (expr.value, expr.value) if isinstance(expr.value, int) else _ANY
    if isinstance(expr, Affine):
        return span(expr, extents_of(block))
    if isinstance(expr, Read):
        dtype = function.buffers[expr.buffer].type.dtype
        if dtype is DType.F32:
            return _ANY
        return _range_of([*dtype.limits, int(expr.fill)]) if expr.fill else dtype.limits
    assert block.reduction
    times = math.prod(axis.extent for axis in block.reduction.axes)
    term = bounds(block.reduction.term, function, block)
    return _range_of([value * (times if block.reduction.op == "add" else 1) for value in term])


def _known(function: Function, block: Block) -> _Answers:
    """Callers ask at every level of a tree, so the answers for the latest block are kept."""
    global _latest
    latest = _latest
    if not latest or latest[0]() is not function or latest[1] is not block:
        latest = _latest = ref(function), block, {}
    return latest[2]


def _range_of(values: list[int]) -> Bounds:
    low, high = min(values), max(values)
    return (low, high) if _ANY[0] <= low and high <= _ANY[1] else _ANY


def _extremes(op: str, args: list[Bounds]) -> list[int]:
    match op, args:
        case "add", [a, b]:
            return [a[0] + b[0], a[1] + b[1]]
        case "sub", [a, b]:
            return [a[0] - b[1], a[1] - b[0]]
        case "mul", [a, b]:
            return [x * y for x in a for y in b]
        case "min" | "max", [a, b]:
            return list(map(min if op == "min" else max, a, b))
        case "clamp", [x, low, high]:
            return list(map(min, map(max, x, low), high))
        case "wrap", [_, low, high]:
            return [low[0], high[1]]
        case "select", [_, a, b]:
            return [*a, *b]
        case "eq" | "gt" | "ge", _:
            return [0, 1]
        case "mul_high", [a, b]:
            return [min(it, (1 << 31) - 1) for it in _extremes("scale_single", [a, b, (31, 31)])]
        case "clz", _:
            return [0, 32]
        case "abs", [x]:
            return [0, *map(abs, x)]
        case "shr", [x, s] if s[0] >= 0:
            return [value >> min(shift, 63) for value in x for shift in s]
        case "shr", [x, _]:
            return [*x, 0]
        case "scale_single" | "scale_even", [x, (1, 1), s] if s[0] <= 0:
            return [*x, 0]
        case "scale_single" | "scale_double" | "scale_even", [x, m, s] if s[0] > 0:
            products = _extremes("mul", [x, m])
            if max(map(abs, products)) <= 1 << 62:
                return [(p >> shift) + up for p in products for shift in s for up in (0, 1)]
    return list(_ANY)


def stored_value(function: Function, block: Block) -> Expr:
    """A block's value as its output holds it: wrapped to that type, unless it surely fits."""
    dtype = function.buffers[block.output].type.dtype
    if dtype is DType.F32:
        return block.value if isinstance(block.value, Read) else apply("to_float", block.value)
    low, high = bounds(block.value, function, block)
    if dtype.limits[0] <= low and high <= dtype.limits[1]:
        return block.value
    return apply("wrap", block.value, *dtype.limits)
