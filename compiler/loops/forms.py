"""Recognises the usual forms of a block's arithmetic, for micro-kernels' matchers."""

from typing import NamedTuple

from systolab.compiler.errors import Refusal
from systolab.compiler.loops.ir import Acc, Apply, Block, Const, Expr, Read, Reduction


class Products(NamedTuple):
    """`bias` plus the sum of (left - left_zp) × (right - right_zp)."""

    left: Read
    left_zp: int
    right: Read
    right_zp: int
    bias: Read | None


class Rescale(NamedTuple):
    """clamp(scale(source - input_zp, multiplier, shift) + output_zp, low, high)."""

    source: Expr
    input_zp: int
    rounding: str
    multiplier: Expr
    shift: Expr
    output_zp: int
    low: int
    high: int


def match_products(block: Block) -> Products | Refusal:
    """The block as a convolution or a matrix product with no epilogue but its bias."""
    match block.reduction:
        case Reduction("add", _, Apply("mul", (first, second))):
            (left, left_zp), (right, right_zp) = _less("sub", first), _less("sub", second)
        case _:
            return Refusal(block.name, "it is no sum of products", other_kind=True)
    if not isinstance(left, Read) or not isinstance(right, Read):
        return Refusal(block.name, "a factor is more than an element less its zero point")
    match block.value:
        case Acc():
            return Products(left, left_zp, right, right_zp, None)
        case Apply("add", (Acc(), Read() as bias)):
            return Products(left, left_zp, right, right_zp, bias)
    return Refusal(block.name, "its epilogue is more than a bias")


def match_rescale(block: Block) -> Rescale | Refusal:
    """The block's value as a rescale, with any clamps after it."""
    value, limits = block.value, []
    while isinstance(value, Apply) and value.op == "clamp":
        value, least, most = value.args
        if not isinstance(least, Const) or not isinstance(most, Const):
            return Refusal(block.name, "it clamps to limits that are not constant")
        limits.append((int(least.value), int(most.value)))
    value, output_zp = _less("add", value)
    if not limits or not isinstance(value, Apply) or not value.op.startswith("scale_"):
        return Refusal(block.name, "it is no rescale", other_kind=True)
    low, high = limits.pop()
    for least_, most_ in reversed(limits):
        low, high = (min(max(limit, least_), most_) for limit in (low, high))
    source, input_zp = _less("sub", value.args[0])
    rounding = value.op.removeprefix("scale_")
    return Rescale(source, input_zp, rounding, value.args[1], value.args[2], output_zp, low, high)


def _less(op: str, expr: Expr) -> tuple[Expr, int]:
    """The expression without the constant that `op` joins to it, and that constant."""
    match expr:
        case Apply(found, (inner, Const(int(number)))) if found == op:
            return inner, number
    return expr, 0
